package placement

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/costmodel"
)

// A PlanExplanation says when accelerators are worth using for a problem, and what holds them back.
type PlanExplanation struct {
	// PaybackRuns is the least run count at which some plan beats the host alone.
	// It is 0 if none does up to a billion runs, or if the host cannot run every node.
	PaybackRuns int64 `json:"payback_runs,omitempty"`
	// MissingKernels has the costliest first.
	MissingKernels []MissingKernel `json:"missing_kernels,omitempty"`
}

// A MissingKernel is the nodes of one op that one accelerator cannot run, pins aside.
type MissingKernel struct {
	Op     string   `json:"op"` // empty for nodes that name no op
	Device string   `json:"device"`
	Reason string   `json:"reason,omitempty"` // the first that a node gives
	Nodes  []string `json:"nodes"`
	// Lost is the time, over all runs, that the kernel would save.
	Lost int64 `json:"lost_ns"`
	// AtMost says that some node's cost on the device is unknown and was taken as zero.
	AtMost bool `json:"at_most,omitempty"`
	// BytesMoved is what the plan copies on each run to bring these nodes their inputs and take their outputs away.
	BytesMoved int64 `json:"bytes_moved"`
}

// ExplainPlan finds the run count at which an accelerator pays back, and prices each missing kernel by planning again
// as if it existed. Of the options only [WithSteps] counts; the steps are shared among the searches.
func ExplainPlan(ctx context.Context, problem *Problem, plan *Plan, options ...Option) (*PlanExplanation, error) {
	e, err := newExplainer(problem, plan, options)
	if err != nil {
		return nil, err
	}
	explanation := &PlanExplanation{}
	if explanation.PaybackRuns, err = e.payback(ctx); err != nil {
		return nil, err
	}
	if explanation.MissingKernels, err = e.missingKernels(ctx); err != nil {
		return nil, err
	}
	return explanation, nil
}

// payback starts from many runs. A plan that wins there is a line that crosses the host's at some count; if another
// wins just below that count, it crosses earlier still, and so on down.
func (e *explainer) payback(ctx context.Context) (int64, error) {
	if !e.admits(e.legal, make([]int, e.sites)) {
		return 0, nil
	}
	problem := *e.problem
	var payback int64
	hint := e.layout
	for problem.Runs = max(1e9, problem.Runs); problem.Runs > 0; {
		m, err := compile(&problem)
		if errors.Is(err, costmodel.ErrOverflow) {
			problem.Runs /= 2
			continue
		}
		if err != nil {
			return 0, err
		}
		found, err := m.search(ctx, m.legal, 1, e.steps/8, hint)
		if err != nil {
			return 0, err
		}
		best, onHost := found.layouts[0], found.baselines.hostOnly
		if best.total >= onHost.total {
			break
		}
		if payback, err = m.crossing(best, onHost); err != nil {
			return 0, err
		}
		problem.Runs, hint = payback-1, best
	}
	return payback, nil
}

// crossing is the least run count at which a layout that wins in this model beats another.
func (m *model) crossing(winner, loser *layout) (int64, error) {
	var once, perRun [2]int64
	for i, l := range []*layout{winner, loser} {
		plan, err := m.encode(l)
		if err != nil {
			return 0, err
		}
		if once[i], err = plan.Cost.Once.Total(); err != nil {
			return 0, err
		}
		perRun[i] = (plan.Total - once[i]) / m.problem.Runs
	}
	outlay, saving := once[0]-once[1], perRun[1]-perRun[0]
	if outlay < 0 || saving <= 0 {
		return 1, nil
	}
	return outlay/saving + 1, nil
}

// An absence is a missing kernel and the sites that lack it.
type absence struct {
	MissingKernel
	device int
	sites  []int
}

func (e *explainer) absences() []*absence {
	var absences []*absence
	for device := host + 1; device < e.devices; device++ {
		byOp := make(map[string]*absence)
		for site := range e.nodes {
			node := e.node(site)
			exclusion := node.Excluded[e.deviceName(device)]
			if e.legal[e.slot(site, device)] || exclusion.Pinned {
				continue
			}
			a := byOp[node.Op]
			if a == nil {
				a = &absence{MissingKernel: MissingKernel{Op: node.Op, Device: e.deviceName(device)}, device: device}
				byOp[node.Op], absences = a, append(absences, a)
			}
			a.Reason, a.AtMost = cmp.Or(a.Reason, exclusion.Reason), a.AtMost || exclusion.Candidate == nil
			a.Nodes, a.sites = append(a.Nodes, node.Name), append(a.sites, site)
		}
	}
	return absences
}

func (e *explainer) missingKernels(ctx context.Context) ([]MissingKernel, error) {
	absences := e.absences()
	if len(absences) == 0 {
		return nil, nil
	}
	steps := e.steps / int64(len(absences)+1)
	// A plan that was held is not the kernels' fault, so they are measured against the best one.
	found, err := e.search(ctx, e.legal, 1, steps, e.layout)
	if err != nil {
		return nil, err
	}
	without := found.layouts[0]
	var kernels []MissingKernel
	for _, a := range absences {
		allowed := slices.Clone(e.legal)
		for _, site := range a.sites {
			allowed[e.slot(site, a.device)] = true
		}
		found, err := e.search(ctx, allowed, 1, steps, without)
		if err != nil {
			return nil, err
		}
		a.Lost, a.BytesMoved = without.total-found.layouts[0].total, e.bytesMoved(a.sites)
		kernels = append(kernels, a.MissingKernel)
	}
	slices.SortStableFunc(kernels, func(a, b MissingKernel) int { return cmp.Compare(b.Lost, a.Lost) })
	return kernels, nil
}

// bytesMoved sums the copies of each run that one of the sites reads or makes.
func (e *explainer) bytesMoved(sites []int) int64 {
	member := func(site int) bool {
		_, found := slices.BinarySearch(sites, site)
		return found
	}
	var bytes int64
	e.eachCopy(e.layout.choice, func(id, _, to int) {
		v := &e.values[id]
		reads := func(site int) bool { return e.layout.device[site] == to && member(site) }
		everyRun := !v.constant || e.layout.streams(e.slot(id, to))
		if everyRun && (member(v.maker) || slices.ContainsFunc(e.readers.at(id), reads)) {
			bytes += min(v.bytes, unlimited-bytes)
		}
	})
	return bytes
}
