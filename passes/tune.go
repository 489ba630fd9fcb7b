package passes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/berth/berth/costmodel/tune"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/ir"
)

// Tune chooses by measurement: among each operator's kernels, then each region's lowerings, and last among the
// best plans, which run with those winners against the untuned model. Nothing changes unless one of them beats it.
//
// By default it only takes what an earlier run in the mode tune.Explore stored for this model at these shapes, and
// checks those winners' outputs again. See [Options.Tuning].
var Tune = &Pass{
	Name: "tune", Doc: "choose kernels, lowerings and the plan by measurement", Requires: []*Pass{Allocate},
	Run: tuneUnit, rebind: nothing, stage: planning,
}

// Choice is one selection of the [Tune] pass.
type Choice struct {
	Scope  tune.Scope `json:"scope"`
	Device string     `json:"device,omitempty"` // none for the whole model
	// Nodes are the nodes of equal shapes that an operator's choice is for, or a region's.
	Nodes []string `json:"nodes,omitempty"`
	tune.Report
}

const (
	tuningFolder = "tuning"
	// tunedFolder has an empty file for each model that tuning has sped up, so that no other pays for looking.
	tunedFolder = "tuned"
	// The parts have each gained the policy's MinSpeedup, so the whole need only show that it gains at all.
	wholeSpeedup = 1.01
	// The parts get this share of the budget, and the whole model the rest.
	partsShare = 0.7
)

// tuning is a Tune pass in progress.
type tuning struct {
	*lab
	policy      tune.StackPolicy
	environment string
	deadline    time.Time // for the parts
}

func tuneUnit(ctx context.Context, u *Unit) error {
	u.warnOfOtherHardware()
	policy := tune.DefaultPolicy()
	if policy.Mode = tune.CacheOnly; u.Options.Tuning != nil {
		policy = *u.Options.Tuning
	}
	if err := policy.Validate(); err != nil || policy.Mode == tune.ReferenceOnly || u.untuned {
		return err
	}
	if _, err := os.Stat(u.Options.cachePath(tunedFolder)); err != nil && policy.Mode == tune.CacheOnly {
		return nil //nolint:nilerr // nothing was ever tuned
	}
	model, environment := workload.Digest(u.Graph.Nodes), u.environment()
	marker := u.Options.cachePath(tunedFolder, fmt.Sprintf("%s-%.8x", model, sha256.Sum256([]byte(environment))))
	if _, err := os.Stat(marker); err != nil && policy.Mode == tune.CacheOnly {
		return nil //nolint:nilerr // this model was not, or not on these devices
	}
	t := &tuning{lab: newLab(u), policy: policy, environment: environment}
	t.deadline = time.Now().Add(time.Duration(partsShare * float64(policy.Budget)))
	gained, err := t.run(ctx, model)
	if err != nil && policy.Mode == tune.CacheOnly && !fatal(ctx, err) {
		u.Options.logger().Warn("running untuned, since the stored choices cannot be checked", "error", err)
		return nil
	}
	if err == nil && gained && marker != "" && policy.Mode == tune.Explore {
		if err := store(marker, nil); err != nil {
			u.Options.logger().Warn("cannot store the tuned choices", "error", err)
		}
	}
	return err
}

func (t *tuning) run(ctx context.Context, model string) (gained bool, err error) {
	t.Choices = nil
	if err = t.chooseKernels(ctx); err == nil {
		err = t.chooseLowerings(ctx)
	}
	if err := errors.Join(err, t.close()); err != nil {
		return false, err
	}
	return t.choosePlan(ctx, model)
}

// environment names the hardware and the kernels that trials run on.
func (u *Unit) environment() string {
	identities := []string{fmt.Sprint("kernels ", workload.KernelVersion)}
	for i := range u.devices {
		identity, _ := u.identityHere(&u.devices[i])
		identities = append(identities, identity)
	}
	return strings.Join(identities, "; ")
}

// choose makes a selection and records it.
func (t *tuning) choose(ctx context.Context, policy tune.StackPolicy, request tune.Request, choice Choice) (winner int, err error) {
	tuner, err := tune.New(policy, tune.Options{Folder: t.Options.cachePath(tuningFolder), Logger: t.Options.logger()})
	if err != nil {
		return 0, err
	}
	request.Scope, request.Environment = choice.Scope, t.environment
	if policy.Mode == tune.CacheOnly {
		request.Candidates = lo.Map(request.Candidates, func(c tune.Candidate, _ int) tune.Candidate { return runOnce(c) })
	}
	choice.Report, err = tuner.Select(ctx, request)
	if untried(ctx, err) && (choice.Scope != tune.Application || errors.Is(err, tune.ErrUnavailable)) {
		t.Options.logger().Warn("leaving a choice at its default", "reason", err)
		return 0, nil
	}
	for i, result := range choice.Results {
		if result.Verdict == tune.Pending && policy.Mode != t.policy.Mode {
			choice.Results[i].Reason = "the budget is spent"
		}
		if result.Verdict == tune.Unavailable && t.policy.Mode == tune.CacheOnly {
			t.Options.logger().Warn("a tuned choice cannot be checked, so it is not used", "reason", result.Reason)
		}
	}
	t.Choices = append(t.Choices, choice)
	return choice.Winner, err
}

// runOnce returns c for a selection that times nothing. It runs once and lets go of its memory at once,
// so that checking a tuned model never holds two copies of it.
func runOnce(c tune.Candidate) tune.Candidate {
	prepare := c.Prepare
	c.Prepare = func(ctx context.Context) (tune.Trial, error) {
		trial, err := prepare(ctx)
		if err != nil {
			return tune.Trial{}, err
		}
		var outputs []tune.Output
		if _, err = trial.Run(ctx); err == nil {
			outputs, err = trial.Outputs(ctx)
		}
		return tune.Trial{
			Run:     func(context.Context) (time.Duration, error) { return 0, nil },
			Outputs: func(context.Context) ([]tune.Output, error) { return outputs, nil },
		}, errors.Join(err, trial.Close())
	}
	return c
}

// partPolicy gives a part what is left of their budget. Once that is spent, a later pass goes on from here.
func (t *tuning) partPolicy(timing tune.Timing) tune.StackPolicy {
	policy := t.policy
	if policy.Timing, policy.Budget = timing, time.Until(t.deadline); policy.Budget <= 0 {
		policy.Mode, policy.Budget = tune.CacheOnly, t.policy.Budget
	}
	return policy
}

// kind is the nodes on one device that have the same workload.
type kind struct {
	device    *exec.Device
	workload  string
	nodes     []*ir.Node
	predicted int64 // for all of them
}

// kinds returns those that have kernels to choose from, the costliest first.
func (t *tuning) kinds() ([]*kind, error) {
	var all []*kind
	byKey := map[[2]string]*kind{}
	for _, region := range t.Schedule.Regions {
		d := t.device(region.Device)
		for _, n := range region.Nodes {
			if len(t.variantsOf(d, n)) < 2 {
				continue
			}
			estimate, err := t.estimate(d, n)
			if err != nil {
				return nil, err
			}
			key := [2]string{d.Name, workload.Key(n)}
			if byKey[key] == nil {
				byKey[key] = &kind{device: d, workload: key[1]}
				all = append(all, byKey[key])
			}
			byKey[key].nodes = append(byKey[key].nodes, n)
			byKey[key].predicted += estimate.Cost.PerRun.Execution
		}
	}
	slices.SortStableFunc(all, func(a, b *kind) int { return cmp.Compare(b.predicted, a.predicted) })
	return all, nil
}

func (t *tuning) chooseKernels(ctx context.Context) error {
	kinds, err := t.kinds()
	if err != nil {
		return err
	}
	all := map[string]map[*ir.Node]string{} // by device: the winners, with those that are defaults
	for _, k := range kinds {
		d, n := k.device, k.nodes[0]
		request := tune.Request{Operation: n.Op.Name(), Workload: k.workload, Devices: []string{d.Name}}
		for _, v := range t.variantsOf(d, n) {
			program := t.variantProgram(d, n, v.Name)
			request.Candidates = append(request.Candidates, tune.Candidate{
				Name: v.Name, Workspace: t.workspace(d, program),
				Prepare: func(ctx context.Context) (tune.Trial, error) { return t.variantTrial(ctx, d, program) },
			})
		}
		choice := Choice{Scope: tune.Operator, Device: d.Name, Nodes: nodeNames(k.nodes)}
		winner, err := t.choose(ctx, t.partPolicy(tune.DeviceTime), request, choice)
		if err != nil {
			return fmt.Errorf("node %q: %w", n.Name, err)
		}
		won := lo.SliceToMap(k.nodes, func(n *ir.Node) (*ir.Node, string) { return n, request.Candidates[winner].Name })
		if all[d.Name] = lo.Assign(all[d.Name], won); winner > 0 {
			t.variants[d.Name] = lo.Assign(t.variants[d.Name], won)
		}
	}
	// To save memory, a provider may pass over a node's default within a model. Then the defaults need naming too.
	for device, winners := range all {
		if t.footprintWith(device, winners) != t.footprintWith(device, t.variants[device]) {
			t.variants[device] = winners
		}
	}
	return nil
}

func (t *tuning) footprintWith(device string, variants map[*ir.Node]string) int64 {
	d, program := t.device(device), *t.Schedule.Programs[device]
	program.Variants = variants
	bytes, _ := d.Provider.Footprint(&program, &d.Device) // an error comes again when the whole model is measured
	return bytes
}

// workspace returns all that a program allocates, if the policy has a limit for it.
func (t *tuning) workspace(d *exec.Device, p *exec.Program) *int64 {
	if t.policy.WorkspaceLimit == nil {
		return nil
	}
	bytes, err := d.Provider.Footprint(p, &d.Device)
	return lo.Ternary(err == nil, &bytes, nil)
}

func (t *tuning) chooseLowerings(ctx context.Context) error {
	for _, region := range t.Schedule.Regions {
		d := t.device(region.Device)
		tunable, ok := d.Provider.(exec.Tunable)
		if !ok || len(tunable.Lowerings()) < 2 || region.Nodes[0].Deferred {
			continue
		}
		digest := workload.Digest(region.Nodes)
		request := tune.Request{Operation: "region", Workload: digest + t.kernelsOf(region), Devices: []string{d.Name}}
		for _, lowering := range tunable.Lowerings() {
			program := t.loweringProgram(region, lowering)
			request.Candidates = append(request.Candidates, tune.Candidate{
				Name: lowering, Workspace: t.workspace(d, program),
				Prepare: func(ctx context.Context) (tune.Trial, error) { return t.trial(ctx, d, program) },
			})
		}
		choice := Choice{Scope: tune.Region, Device: d.Name, Nodes: nodeNames(region.Nodes)}
		winner, err := t.choose(ctx, t.partPolicy(tune.EndToEnd), request, choice)
		if err != nil {
			return fmt.Errorf("the region from node %q: %w", region.Nodes[0].Name, err)
		}
		if winner > 0 {
			t.lowerings[digest] = request.Candidates[winner].Name
		}
	}
	return nil
}

// kernelsOf lists the kernels that have won in a region, on which any measurement of it depends.
func (t *tuning) kernelsOf(region *exec.Region) string {
	var list strings.Builder
	for i, n := range region.Nodes {
		if variant, ok := t.variants[region.Device][n]; ok {
			fmt.Fprintf(&list, " %d=%s", i, variant)
		}
	}
	return list.String()
}

func nodeNames(nodes []*ir.Node) []string {
	return lo.Map(nodes, func(n *ir.Node, _ int) string { return n.Name })
}
