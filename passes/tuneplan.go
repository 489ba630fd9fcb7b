package passes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/costmodel/tune"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/internal/standalone"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
	"github.com/berth/berth/placement"
)

// So many of the best plans are run, besides the one that stays on the host.
const rivalPlans = 3

// choosePlan runs whole models, and makes the winner the unit's own. It reports whether that is a tuned one.
func (t *tuning) choosePlan(ctx context.Context, model string) (bool, error) {
	plans, err := t.plans(ctx)
	if err != nil {
		return false, err
	}
	request := tune.Request{
		Operation: "model", Workload: model, Devices: lo.Map(t.devices, func(d exec.Device, _ int) string { return d.Name }),
	}
	var units []*Unit
	enter := func(name string, u *Unit) {
		revision := t.revision(u)
		if slices.ContainsFunc(request.Candidates, func(c tune.Candidate) bool { return c.Revision == revision }) {
			return
		}
		predicted, _ := u.Plan.Cost.PerRun.Total() // pricing has summed it
		units, request.Candidates = append(units, u), append(request.Candidates, tune.Candidate{
			Name: name, Revision: revision, Predicted: time.Duration(predicted), Workspace: new(lo.Sum(lo.Values(u.Footprints))),
			Prepare: func(ctx context.Context) (tune.Trial, error) { return t.modelTrial(ctx, u) },
		})
	}
	enter("untuned", t.Unit)
	for _, plan := range plans {
		u, err := t.withWinners(ctx, plan.B)
		if err != nil {
			return false, err
		}
		enter(plan.A, u)
	}
	if len(units) == 1 {
		return false, nil
	}
	policy := t.policy
	policy.Timing, policy.MinSpeedup = tune.EndToEnd, min(policy.MinSpeedup, wholeSpeedup)
	winner, err := t.choose(ctx, policy, request, Choice{Scope: tune.Application})
	if err != nil || winner == 0 {
		return false, err
	}
	units[winner].Choices = t.Choices
	*t.Unit = *units[winner]
	return true, nil
}

// plans returns the unit's own plan and its rivals, with their names. The host's is one, since estimates may be far off.
func (t *tuning) plans(ctx context.Context) ([]lo.Tuple2[string, *placement.Plan], error) {
	plans := []lo.Tuple2[string, *placement.Plan]{lo.T2("tuned", t.Plan)}
	if len(t.devices) == 1 || t.Options.Plan != nil {
		return plans, nil
	}
	best, err := placement.Best(ctx, t.Problem, rivalPlans, t.Options.Placement...)
	if err != nil {
		return nil, err
	}
	for i, plan := range best {
		plans = append(plans, lo.T2(humanize.Ordinal(i+1)+" best plan", plan))
	}
	host, err := placement.Solve(ctx, t.Problem, append(t.PlacementOptions(), placement.WithMargin(math.MaxInt64, 0))...)
	return append(plans, lo.T2("host only", host)), err
}

// withWinners returns a copy of the unit that follows plan, with the kernels and lowerings that have won.
func (t *tuning) withWinners(ctx context.Context, plan *placement.Plan) (_ *Unit, err error) {
	u := *t.Unit
	u.Plan = plan
	if err := partition(ctx, &u); err != nil {
		return nil, err
	}
	for name, program := range u.Schedule.Programs {
		program.Variants = t.variants[name]
		for _, region := range program.Regions {
			region.Lowering = t.lowerings[workload.Digest(region.Nodes)]
		}
	}
	if u.Footprints, err = u.measure(ctx); err != nil {
		return nil, err
	}
	return &u, nil
}

// revision is equal for units that run alike.
func (t *tuning) revision(u *Unit) string {
	hash := sha256.New()
	fmt.Fprintln(hash, u.Plan.State, u.Plan.Streamed)
	for _, region := range u.Schedule.Regions {
		fmt.Fprintf(hash, "%q %q %q\n", region.Device, region.Lowering, nodeNames(region.Nodes))
		if u != t.Unit {
			fmt.Fprint(hash, t.kernelsOf(region))
		}
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// modelTrial lowers a copy of u. A rival that is timed runs beside the untuned model, so both must fit.
func (t *tuning) modelTrial(ctx context.Context, u *Unit) (tune.Trial, error) {
	for _, d := range t.devices {
		need, subject := u.Footprints[d.Name], "it"
		if u != t.Unit && t.policy.Mode == tune.Explore {
			need, subject = need+t.Footprints[d.Name], "with the untuned model it"
		}
		if d.Memory > 0 && need > d.Memory {
			return tune.Trial{}, fmt.Errorf("%w: %s needs %s on %s", tune.ErrUnavailable, subject, humanize.IBytes(uint64(need)), d.Name)
		}
	}
	in, source, explain := map[string]*exec.Buffer{}, rand.New(rand.NewPCG(1, 0)), typed
	for _, port := range u.Graph.Inputs {
		input := t.Options.TuningInputs[port.Name]
		if input == nil || !input.Equal(port.Value.Type) {
			var err error
			if input, err = standalone.Random(port.Value.Type, source); err != nil {
				return tune.Trial{}, err
			}
			explain = onRandom
		}
		in[port.Name] = exec.Wrap(input)
	}
	out := lo.SliceToMap(u.Graph.Outputs, func(p ir.Port) (string, *exec.Buffer) { return p.Name, &exec.Buffer{} })
	lowered := *u
	if err := lower(ctx, &lowered); err != nil {
		return tune.Trial{}, typed(err)
	}
	return tune.Trial{
		Run: func(ctx context.Context) (time.Duration, error) {
			return 0, explain(lowered.Executable.RunBuffers(ctx, in, out))
		},
		Outputs: func(context.Context) ([]tune.Output, error) {
			tensors, err := lo.MapErr(u.Graph.Outputs, func(p ir.Port, _ int) (*ir.Tensor, error) { return out[p.Name].Tensor() })
			if err != nil {
				return nil, err
			}
			if i := slices.IndexFunc(tensors, allNaN); i >= 0 && u == t.Unit {
				return nil, fmt.Errorf("outputs %w: %q is all NaN on these inputs", tune.ErrUnavailable, u.Graph.Outputs[i].Name)
			}
			return outputsOf(tensors)
		},
		Close: lowered.Executable.Close,
	}, nil
}

func allNaN(t *ir.Tensor) bool {
	cast, err := ref.Apply(core.Cast{To: ir.Float32}, []*ir.Tensor{t})
	return err == nil && len(t.Data) > 0 &&
		lo.EveryBy(ir.Elements[float32](cast[0].Data), func(x float32) bool { return math.IsNaN(float64(x)) })
}
