// Package standalone runs a few nodes by themselves on one device, on made-up inputs, so that they can be timed.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// Random returns floats between −1 and 1. Other types get 0 or 1, which suits both masks and indices.
func Random(t ir.Type, source *rand.Rand) (*ir.Tensor, error) {
	floats, err := ir.NewTensor(ir.Type{DType: ir.Float32, Shape: t.Shape})
	if err != nil {
		return nil, err
	}
	elements := ir.Elements[float32](floats.Data)
	for i := range elements {
		if t.DType.IsFloat() {
			elements[i] = 2*source.Float32() - 1
		} else {
			elements[i] = float32(source.IntN(2))
		}
	}
	if t.DType == ir.Float32 {
		return floats, nil
	}
	cast, err := ref.Apply(core.Cast{To: t.DType}, []*ir.Tensor{floats})
	if err != nil {
		return nil, err
	}
	return cast[0], nil
}

// Program returns a program of one region, which imports what the nodes read and do not make, and exports what none reads.
func Program(g *ir.Graph, device string, nodes ...*ir.Node) *exec.Program {
	region := &exec.Region{Device: device, Nodes: nodes}
	read, made := map[*ir.Value]bool{}, map[*ir.Value]bool{}
	for _, n := range nodes {
		for _, input := range n.Inputs {
			v := input.Storage()
			if v.Const == nil && !read[v] && !made[v] {
				region.Imports = append(region.Imports, v)
			}
			read[v] = true
		}
		for _, v := range n.Outputs {
			made[v], region.Exports = true, append(region.Exports, v)
		}
	}
	region.Exports = slices.DeleteFunc(region.Exports, func(v *ir.Value) bool { return read[v] })
	return &exec.Program{Regions: []*exec.Region{region}, ValueCount: g.ValueCount()}
}

// Runner is a program of one region, with its memory. Programs with the same imports get the same inputs.
type Runner struct {
	program  *exec.Program
	region   *exec.Region
	frame    exec.Frame
	compiled exec.Compiled
}

// New makes the inputs of a program, and room for its results.
func New(p *exec.Program) (*Runner, error) {
	r := &Runner{program: p, region: p.Regions[0]}
	r.frame = exec.Frame{Host: make([][]byte, p.ValueCount), Device: make([]exec.Memory, p.ValueCount)}
	source := rand.New(rand.NewPCG(1, 0))
	for _, v := range r.region.Imports {
		t, err := Random(v.Type, source)
		if err != nil {
			return nil, err
		}
		r.frame.Host[v.ID] = t.Data
	}
	for _, v := range r.region.Exports {
		t, err := ir.NewTensor(v.Type)
		if err != nil {
			return nil, err
		}
		r.frame.Host[v.ID] = t.Data
	}
	return r, nil
}

// Compile makes the runner ready. If it succeeds, the caller closes the runner.
func (r *Runner) Compile(ctx context.Context, session exec.Session) (err error) {
	r.compiled, err = session.Compile(ctx, r.program)
	return err
}

// Close releases the compiled program.
func (r *Runner) Close() error { return r.compiled.Close() }

// Run runs the region once.
func (r *Runner) Run(ctx context.Context) error { return r.compiled.Run(ctx, 0, &r.frame) }

// Profile runs the region once and times its nodes. The error wraps errors.ErrUnsupported if the provider cannot.
func (r *Runner) Profile(ctx context.Context) ([]exec.Timing, error) {
	profiler, ok := r.compiled.(exec.Profiler)
	if !ok {
		return nil, fmt.Errorf("%s cannot time its nodes: %w", r.region.Device, errors.ErrUnsupported)
	}
	timings, err := profiler.Profile(ctx, 0, &r.frame)
	if err == nil && len(timings) != len(r.region.Nodes) {
		return nil, fmt.Errorf("%s gave %d timings for %d nodes", r.region.Device, len(timings), len(r.region.Nodes))
	}
	return timings, err
}

// Imports returns the inputs, which share the runner's memory.
func (r *Runner) Imports() []*ir.Tensor { return r.tensors(r.region.Imports) }

// Exports returns the results of the last run, which share the runner's memory.
func (r *Runner) Exports() []*ir.Tensor { return r.tensors(r.region.Exports) }

func (r *Runner) tensors(values []*ir.Value) []*ir.Tensor {
	tensors := make([]*ir.Tensor, len(values))
	for i, v := range values {
		tensors[i] = &ir.Tensor{Type: v.Type, Data: r.frame.Host[v.ID]}
	}
	return tensors
}
