package passes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
	"github.com/berth/berth/ir/op/core"
)

// Lower makes the executable: each provider compiles its program, and packs or uploads its weights.
var Lower = &Pass{Name: "lower", Doc: "compile the regions", Requires: []*Pass{Tune}, Run: lower, stage: lowering}

func lower(ctx context.Context, u *Unit) error {
	if u.Executable != nil {
		return errors.New("the unit is already lowered")
	}
	planned := *u // the executable does not follow later changes to u
	s := &scheduler{template: &planned, passes: slices.Clone(u.ran), planned: &planned}
	executable, err := s.executable(u.binding.Inputs)
	if err != nil {
		return err
	}
	if err := executable.Prepare(ctx, u.binding.Inputs); err != nil {
		return errors.Join(err, executable.Close())
	}
	u.Executable = executable
	return nil
}

// scheduler answers an executable's requests by running the passes again.
type scheduler struct {
	template *Unit
	passes   []*Pass
	planned  *Unit // the last one that was placed, if any
	kept     *keptPlacement
}

// executable returns an executable whose state starts from zeros of these input types, where they are known.
func (s *scheduler) executable(inputs []ir.Type) (*exec.Executable, error) {
	u := s.template
	u.Options = u.Options.clone() // new shapes read them, by when the caller may have changed its own
	config := handover.Config[exec.Device, exec.Schedule]{
		Inputs: u.source.Inputs, Outputs: portNames(u.source.Outputs), Devices: slices.Clone(u.devices),
		Failover: u.Options.Failover, Schedule: s.schedule, Resolve: s.resolve,
		// A caller's pass should see only the shapes that the caller gives.
		LookAhead: !slices.ContainsFunc(s.passes, func(p *Pass) bool { return p.stage == anyStage }),
	}
	config.Devices[0].Device = u.running(u.host())
	for _, output := range sortedKeys(u.Options.State) {
		input := u.Options.State[output]
		initial := inputs[slices.Index(portNames(u.source.Inputs), input)]
		config.State = append(config.State, handover.Carry{Output: output, Input: input, Initial: initial, Reserve: u.stateBytes[input]})
	}
	return exec.New(config)
}

func (s *scheduler) schedule(ctx context.Context, r handover.Request) (*exec.Schedule, error) {
	u := s.template.again(r.Inputs)
	if u.lost = r.Lost; r.Replan {
		u.Options.Plan, u.untuned = nil, true
	}
	if s.planned != nil && !r.Replan {
		if slices.EqualFunc(r.Inputs, s.planned.binding.Inputs, ir.Type.Equal) {
			return s.planned.Schedule, checkKernels(s.planned.Graph)
		}
		if s.kept == nil {
			s.kept = keep(s.planned)
		}
		u.kept = s.kept
	}
	if err := u.replay(ctx, s.passes); err != nil {
		return nil, err
	}
	if u.kept == nil {
		s.planned, s.kept = u, nil
	}
	return u.Schedule, checkKernels(u.Graph)
}

// checkKernels lists the operators that could be planned from their declared outputs, but cannot run.
func checkKernels(g *ir.Graph) error {
	var unknown []ir.Source
	for _, n := range g.Nodes {
		switch o := n.Op.(type) {
		case core.Opaque:
			unknown = append(unknown, ir.Source{Name: n.Name, Op: o.Operator})
		case op.Unknown:
			unknown = append(unknown, ir.Source{Name: n.Name, Op: o.Operator})
		}
	}
	if unknown == nil {
		return nil
	}
	return fmt.Errorf("%w; each needs a registered kernel to run", &op.UnsupportedError{Nodes: unknown})
}

// resolve schedules a deferred node on the host, as a graph of its own whose inputs' contents are known.
func (s *scheduler) resolve(ctx context.Context, g *ir.Graph, n *ir.Node, in []*ir.Tensor) (*exec.Schedule, []*ir.Tensor, error) {
	read := make([]*ir.Tensor, len(in))
	binding := specialize.Binding{Dims: s.dimsOf(g), Contents: func(i int) *ir.Tensor {
		read[i] = &ir.Tensor{Type: in[i].Type, Data: slices.Clone(in[i].Data)} // constants may be made from it
		return read[i]
	}}
	for _, t := range in {
		binding.Inputs = append(binding.Inputs, ir.Type{DType: t.DType, Shape: slices.Clone(t.Shape)})
	}
	u := &Unit{
		Graph: isolate(n, binding.Inputs), binding: &binding,
		devices: s.template.devices[:1], kept: &keptPlacement{},
	}
	if err := u.replay(ctx, []*Pass{Specialize, Fold, Fuse, Annotate, Partition}); err != nil {
		return nil, nil, err
	}
	return u.Schedule, read, nil
}

// dimsOf returns the sizes of the named dimensions that g was specialized for.
func (s *scheduler) dimsOf(g *ir.Graph) map[string]int {
	if g == s.planned.Graph {
		return s.planned.binding.Dims
	}
	return specialize.For(s.template.source, lo.Map(g.Inputs, func(p ir.Port, _ int) ir.Type { return p.Value.Type })).Dims
}

// isolate returns a graph of n alone. Its inputs are those of n that are not constant, with the given types.
func isolate(n *ir.Node, types []ir.Type) *ir.Graph {
	g := &ir.Graph{}
	in := make([]*ir.Value, len(n.Inputs))
	for i, v := range n.Inputs {
		switch {
		case v == nil:
		case v.Const != nil:
			in[i] = g.NewConst(v.Name, v.Const)
		case v.Storage().Const != nil:
			view := ir.Recipe{Op: core.Reshape{Shape: v.Shape}, Inputs: []*ir.Constant{v.Storage().Const}}
			in[i] = g.NewConst(v.Name, ir.Derive(v.Type, view))
		default:
			in[i] = g.AddInput(v.Name, types[len(g.Inputs)].Signature())
		}
	}
	alone := g.AddNode(n.Name, n.Op, in, len(n.Outputs))
	alone.Sources = n.Sources
	for _, v := range alone.Outputs {
		g.AddOutput(v.Name, v)
	}
	return g
}
