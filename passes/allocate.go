package passes

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/arena"
)

// Allocate checks that what each provider would really allocate fits its device, at the largest shapes. Alignment,
// packing and growth can make that more than the plan counted; it then tightens the problem's limit and plans again.
var Allocate = &Pass{
	Name: "allocate", Doc: "lay out memory and hold the limits", Requires: []*Pass{Partition},
	Run: allocate, rebind: nothing, stage: planning,
}

const maxTightenings = 12

func allocate(ctx context.Context, u *Unit) error {
	for round := 0; ; round++ {
		footprints, err := u.measure(ctx)
		if err != nil {
			return err
		}
		var overshoot error
		for i, d := range u.devices {
			if need := footprints[d.Name]; d.Memory > 0 && need > d.Memory {
				overshoot = fmt.Errorf("%w: the plan needs %s on %s, which is %s more than its %s", exec.ErrMemory,
					humanize.IBytes(uint64(need)), d.Name, humanize.IBytes(uint64(need-d.Memory)), humanize.IBytes(uint64(d.Memory)))
				// Each round cuts deeper, so that the last ones leave the device empty.
				share := float64(d.Memory) / float64(need) * max(1-float64(int(1)<<round-1)/1000, 0)
				u.Problem.Devices[i].Memory = new(int64(float64(u.Plan.PeakMemory[d.Name]) * share))
			}
		}
		if overshoot == nil {
			u.Footprints = footprints
			return nil
		}
		if err := place(ctx, u); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil || round == maxTightenings {
			return overshoot
		}
		if err := partition(ctx, u); err != nil {
			return err
		}
	}
}

// measure returns the most bytes that the plan needs on each accelerator, and notes how large each state grows.
func (u *Unit) measure(ctx context.Context) (map[string]int64, error) {
	shapes := []*Unit{u}
	inputs, err := u.largestInputs()
	if err != nil {
		return nil, err
	}
	if inputs != nil {
		largest := u.again(inputs)
		largest.kept = keep(u)
		if err := largest.replay(ctx, u.ran); err != nil {
			return nil, fmt.Errorf("at the largest dimensions: %w", err)
		}
		shapes = append(shapes, largest)
	}
	footprints := map[string]int64{}
	u.stateBytes = map[string]int{}
	for _, at := range shapes {
		for output, input := range u.Options.State {
			u.stateBytes[input] = max(u.stateBytes[input],
				portNamed(at.Graph.Inputs, input).Value.Bytes(), portNamed(at.Graph.Outputs, output).Value.Bytes())
		}
		for i := 1; i < len(u.devices); i++ {
			d := &u.devices[i]
			bytes, err := at.footprint(d, u.Plan.State, u.stateBytes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", d.Name, err)
			}
			footprints[d.Name] = max(footprints[d.Name], bytes)
		}
	}
	return footprints, nil
}

// footprint adds to the provider's own figure the buffers that start or end on d. A state has two, which take turns.
func (u *Unit) footprint(d *exec.Device, state map[string]string, stateBytes map[string]int) (bytes int64, err error) {
	if program := u.Schedule.Programs[d.Name]; len(program.Regions) > 0 {
		bytes, err = d.Provider.Footprint(program, &d.Device)
	}
	for _, port := range slices.Concat(u.Graph.Inputs, u.Graph.Outputs) {
		if u.residence(port.Name) == d.Name {
			bytes += int64(arena.Align(port.Value.Bytes(), blockAlignment))
		}
	}
	for input, device := range state {
		if device == d.Name {
			bytes += 2 * int64(arena.Align(stateBytes[input], blockAlignment))
		}
	}
	return bytes, err
}

// Devices hand out memory in multiples of this.
const blockAlignment = 256
