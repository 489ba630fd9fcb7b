package passes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/berth/berth/costmodel/tune"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/internal/standalone"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// lab runs nodes and regions of a unit by themselves, on random inputs.
type lab struct {
	*Unit
	sessions map[string]exec.Session // by device, once used
	ballast  []byte
	// What has won so far.
	variants  map[string]map[*ir.Node]string // by device
	lowerings map[string]string              // by the digest of a region's nodes
}

func newLab(u *Unit) *lab {
	return &lab{
		Unit: u, sessions: map[string]exec.Session{}, variants: map[string]map[*ir.Node]string{}, lowerings: map[string]string{},
	}
}

func (l *lab) close() (err error) {
	for name, session := range l.sessions {
		err = errors.Join(err, session.Close())
		delete(l.sessions, name)
	}
	return err
}

func (l *lab) compile(ctx context.Context, d *exec.Device, p *exec.Program) (*standalone.Runner, error) {
	if l.sessions[d.Name] == nil {
		device := l.running(d)
		if device.Memory > 0 && l.Executable != nil {
			device.Memory = max(device.Memory-l.Footprints[d.Name], 1)
		}
		session, err := d.Provider.Open(&device)
		if err != nil {
			return nil, err
		}
		l.sessions[d.Name] = session
	}
	runner, err := standalone.New(p)
	if err != nil {
		return nil, err
	}
	return runner, runner.Compile(ctx, l.sessions[d.Name])
}

// variantsOf returns the kernels that d could run n with, if there is a choice.
func (l *lab) variantsOf(d *exec.Device, n *ir.Node) []exec.Variant {
	if tunable, ok := d.Provider.(exec.Tunable); ok && !n.Deferred {
		device := l.running(d)
		return tunable.Variants(n, &device)
	}
	return nil
}

func (l *lab) variantProgram(d *exec.Device, n *ir.Node, variant string) *exec.Program {
	program := standalone.Program(l.Graph, d.Name, n)
	program.Variants = map[*ir.Node]string{n: variant}
	return program
}

// variantTrial times one kernel by its device's clock, without the changes of layout that its being alone brings.
func (l *lab) variantTrial(ctx context.Context, d *exec.Device, program *exec.Program) (tune.Trial, error) {
	runner, err := l.compile(ctx, d, program)
	if err != nil {
		return tune.Trial{}, typed(err)
	}
	trial := trialOf(runner)
	trial.Run = func(ctx context.Context) (time.Duration, error) {
		timings, err := runner.Profile(ctx)
		if err != nil {
			return 0, onRandom(err)
		}
		return max(timings[0].Time-timings[0].Adapting, 1), nil
	}
	if d == l.host() {
		trial.Reset = func(context.Context) error {
			l.coolWeights(program.Regions[0].Nodes[0], runner)
			return nil
		}
	}
	return trial, nil
}

// coolWeights leaves the host's caches as the rest of the model would: holding the node's inputs, but not its weights.
func (l *lab) coolWeights(n *ir.Node, runner *standalone.Runner) {
	const line, mostBytes = 64, 48 << 20
	if l.ballast == nil {
		l.ballast = make([]byte, min(n.Work.WorkingSet, mostBytes))
	}
	touch := func(data []byte, by byte) {
		for i := 0; i < len(data); i += line {
			data[i] += by
		}
	}
	touch(l.ballast, 1)
	for _, t := range runner.Imports() {
		touch(t.Data, 1)
		touch(t.Data, 255) // which undoes it
	}
}

func (l *lab) loweringProgram(region *exec.Region, lowering string) *exec.Program {
	program := standalone.Program(l.Graph, region.Device, region.Nodes...)
	program.Streamed, program.Variants = l.Schedule.Programs[region.Device].Streamed, l.variants[region.Device]
	alone := program.Regions[0]
	alone.Lowering, alone.Exports = lowering, lo.Union(region.Exports, alone.Exports)
	return program
}

// trial runs a program of one region, its copies included.
func (l *lab) trial(ctx context.Context, d *exec.Device, program *exec.Program) (tune.Trial, error) {
	runner, err := l.compile(ctx, d, program)
	if err != nil {
		return tune.Trial{}, typed(err)
	}
	return trialOf(runner), nil
}

func trialOf(runner *standalone.Runner) tune.Trial {
	return tune.Trial{
		Run:     func(ctx context.Context) (time.Duration, error) { return 0, onRandom(runner.Run(ctx)) },
		Outputs: func(context.Context) ([]tune.Output, error) { return outputsOf(runner.Exports()) },
		Close:   runner.Close,
	}
}

// typed tells the tuner which errors are the device's, and which only say that a trial cannot be made.
func typed(err error) error {
	switch {
	case errors.Is(err, exec.ErrDeviceLost):
		return errors.Join(tune.ErrDevice, err)
	case errors.Is(err, exec.ErrMemory), errors.Is(err, errors.ErrUnsupported):
		return errors.Join(tune.ErrUnavailable, err)
	}
	return err
}

// errRandom marks the failure of a run that a sound model may cause too: a random index can be out of range.
var errRandom = errors.New("the inputs were random")

func onRandom(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w (%w)", typed(err), errRandom)
}

// fatal reports whether nothing more can be tried after err.
func fatal(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, exec.ErrDeviceLost)
}

// untried reports whether err only says that a part of the model could not be tried by itself.
func untried(ctx context.Context, err error) bool {
	return !fatal(ctx, err) && (errors.Is(err, tune.ErrUnavailable) || errors.Is(err, errRandom))
}

// outputsOf returns tensors as outputs. Floats are given as shares of their tensor's largest magnitude, which is an
// output too: the error of a sum goes by the size of its terms, however near zero they cancel.
func outputsOf(tensors []*ir.Tensor) (outputs []tune.Output, err error) {
	for _, t := range tensors {
		if !t.DType.IsFloat() {
			outputs = append(outputs, tune.Exact(t.Data))
			continue
		}
		cast, err := ref.Apply(core.Cast{To: ir.Float32}, []*ir.Tensor{t})
		if err != nil {
			return nil, err
		}
		shares, largest := slices.Clone(ir.Elements[float32](cast[0].Data)), float32(0)
		for _, x := range shares {
			if x-x == 0 { // finite
				largest = max(largest, x, -x)
			}
		}
		for i := 0; i < len(shares) && largest > 0; i++ {
			shares[i] /= largest
		}
		outputs = append(outputs, tune.Floats(shares), tune.Floats([]float32{largest}))
	}
	return outputs, nil
}

// bestBlock returns the block size of the fastest of a node's kernels, or of the one that ran if there is no choice.
func (l *lab) bestBlock(ctx context.Context, d *exec.Device, ran exec.Timing) (int, error) {
	variants := lo.Filter(l.variantsOf(d, ran.Node), func(v exec.Variant, _ int) bool { return v.Block > 0 })
	best, least := ran.Variant.Block, time.Duration(0)
	for _, v := range variants {
		took, err := l.quickest(ctx, d, ran.Node, v.Name)
		if untried(ctx, err) {
			continue
		} else if err != nil {
			return 0, err
		}
		if least == 0 || took < least {
			best, least = v.Block, took
		}
	}
	return best, nil
}

func (l *lab) quickest(ctx context.Context, d *exec.Device, n *ir.Node, variant string) (time.Duration, error) {
	trial, err := l.variantTrial(ctx, d, l.variantProgram(d, n, variant))
	if err != nil {
		return 0, err
	}
	var times [4]time.Duration
	for i := 0; i < len(times) && err == nil; i++ {
		if trial.Reset != nil {
			err = trial.Reset(ctx)
		}
		if err == nil {
			times[i], err = trial.Run(ctx)
		}
	}
	return slices.Min(times[:]), errors.Join(err, trial.Close())
}
