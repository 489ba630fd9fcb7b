package passes

import (
	"context"
	"runtime"
	"slices"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/placement"
)

// Unit is a graph on its way through the passes, with what they have made of it so far.
type Unit struct {
	Graph   *ir.Graph
	Options Options

	Machine    *costmodel.Machine // by Enumerate: the machine after the options' limits
	Unusable   []error            // by Enumerate: why a provider found no device on this machine
	Problem    *placement.Problem // by Enumerate
	Plan       *placement.Plan    // by Place
	Schedule   *exec.Schedule     // by Partition and Allocate
	Footprints map[string]int64   // by Allocate: the most bytes that each accelerator will hold
	Choices    []Choice           // by Tune
	Executable *exec.Executable   // by Lower; the caller closes it

	source     *ir.Graph // as Specialize found it
	binding    *specialize.Binding
	devices    []exec.Device
	constants  map[string]ir.Key // by their names in the problem
	stateBytes map[string]int    // by carried input: the size that it grows to
	ran        []*Pass
	profiles   map[string]map[string]costmodel.KernelProfile // from earlier runs, by device and node

	// These are set in a unit that compiles the same source again.
	kept    *keptPlacement
	lost    []string
	untuned bool // memory is short or a device is lost, so nothing is tried out
}

// NewUnit returns a unit for g. [Specialize] works on a copy, so g is changed only by passes that run before it.
func NewUnit(g *ir.Graph, options Options) *Unit { return &Unit{Graph: g, Options: options} }

// again returns a fresh unit for u's source at other input types.
func (u *Unit) again(inputs []ir.Type) *Unit {
	binding := specialize.For(u.source, inputs)
	return &Unit{
		Graph: u.source, Options: u.Options, Machine: u.Machine, Unusable: u.Unusable,
		binding: &binding, devices: u.devices, lost: u.lost,
	}
}

// replay runs passes on a unit from again. With a kept placement it takes their short cuts,
// and trusts berth's own passes, since a decoder pays for this on every step.
func (u *Unit) replay(ctx context.Context, passes []*Pass) error {
	for _, p := range passes {
		run := p.Run
		if u.kept != nil && p.rebind != nil {
			run = p.rebind
		}
		if err := u.run(ctx, p, run, u.kept == nil || p.stage == anyStage); err != nil {
			return err
		}
	}
	return nil
}

func (u *Unit) host() *exec.Device { return &u.devices[0] }

// running returns d as it is opened here: the plan may be for a host with more cores.
func (u *Unit) running(d *exec.Device) costmodel.Device {
	device := d.Device
	if d == u.host() && u.Options.Threads == 0 {
		device.Threads = min(device.Threads, runtime.GOMAXPROCS(0))
	}
	return device
}

// device returns the device of that name, or nil.
func (u *Unit) device(name string) *exec.Device {
	if i := slices.IndexFunc(u.devices, func(d exec.Device) bool { return d.Name == name }); i >= 0 {
		return &u.devices[i]
	}
	return nil
}

func nothing(context.Context, *Unit) error { return nil }
