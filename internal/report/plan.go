package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
	"github.com/berth/berth/placement"
)

// A table of a plan shows this many rows and sums up the rest.
const maxRows = 12

// Plan is a plan with what it was made for.
type Plan struct {
	Problem *placement.Problem
	Plan    *placement.Plan

	// The rest is known only when the problem was made from a model.
	Machine    *costmodel.Machine
	Unusable   []error
	Footprints map[string]int64
	Graph      *ir.Graph
	Saved      bool // the plan was given, not solved for
}

// Page returns the plan's devices, regions, copies, components and bound.
func (r Plan) Page() *Page {
	p := &Page{}
	title := "Plan"
	if r.Machine != nil {
		title += " for " + cmp.Or(r.Machine.Name, "the machine")
	}
	p.Linef("%s, %s. All times are predictions.", title, Plural(int(r.Problem.Runs), "run"))
	for _, section := range []func(*Page){r.devices, r.regions, r.copies, r.onHost, r.components, r.verdict} {
		section(p)
	}
	return p
}

func (r Plan) devices(p *Page) {
	p.Gap()
	if r.Machine == nil {
		p.Row("DEVICE", "MEMORY")
	} else {
		p.Row("DEVICE", "MODEL", "FIGURES", "MEMORY")
	}
	for i, d := range r.Problem.Devices {
		if r.Machine == nil {
			p.Row(d.Name, usage(i == 0, r.Plan.PeakMemory[d.Name], d.Memory))
			continue
		}
		m := &r.Machine.Devices[i]
		p.Row(d.Name, Model(m), Figures(m), usage(i == 0, r.Footprints[d.Name], lo.EmptyableToPtr(m.Memory)))
	}
	p.Unusable(r.Unusable)
}

// Unusable adds why providers found no device.
func (p *Page) Unusable(reasons []error) {
	for _, err := range reasons {
		p.Linef("Not usable: %v", err)
	}
}

// Model names a device's hardware.
func Model(d *costmodel.Device) string {
	if d.Threads > 0 {
		return cmp.Or(d.Model, d.Kind) + ", " + Plural(d.Threads, "thread")
	}
	return cmp.Or(d.Model, d.Kind)
}

// Figures says how far a device's rates can be trusted.
func Figures(d *costmodel.Device) string {
	return fmt.Sprintf("%s, %s confidence", d.Source, d.Confidence)
}

func usage(host bool, used int64, limit *int64) string {
	switch {
	case host:
		return "-"
	case limit == nil:
		return Bytes(used)
	}
	return Bytes(used) + " of " + Bytes(*limit)
}

func (r Plan) regions(p *Page) {
	nodes := lo.KeyBy(r.Problem.Nodes, func(n placement.Node) string { return n.Name })
	p.Gap()
	p.Row("REGION", "DEVICE", "NODES", "PER RUN", "STARTS AT", "OPS")
	for i, region := range r.Plan.Regions[:min(len(r.Plan.Regions), maxRows)] {
		var perRun int64
		var ops []string
		for _, name := range region.Nodes {
			perRun += Total(nodes[name].Candidates[region.Device].PerRun)
			ops = append(ops, nodes[name].Op)
		}
		p.Row(strconv.Itoa(i+1), region.Device, strconv.Itoa(len(region.Nodes)), Time(perRun),
			lo.FirstOrEmpty(region.Nodes), cmp.Or(tally(lo.Compact(ops)), "-"))
	}
	if rest := len(r.Plan.Regions) - maxRows; rest > 0 {
		p.Linef("… and %s", Plural(rest, "more region"))
	}
	for _, device := range slices.Sorted(maps.Keys(lo.Invert(r.Plan.State))) {
		p.Linef("State on %s: %s", device, Some(slices.Sorted(maps.Keys(lo.PickByValues(r.Plan.State, []string{device})))))
	}
}

// copies lists the dearest copies of each run, and the constants by link.
func (r Plan) copies(p *Page) {
	if len(r.Plan.Copies) == 0 {
		return
	}
	constant := map[string]bool{}
	for _, v := range r.Problem.Values {
		constant[v.Name] = v.Constant
	}
	weights, values := lo.FilterReject(r.Plan.Copies, func(c placement.Copy, _ int) bool { return constant[c.Value] })
	slices.SortStableFunc(values, func(a, b placement.Copy) int { return cmp.Compare(b.Time, a.Time) })
	p.Gap()
	p.Row("COPY", "FROM", "TO", "BYTES", "TIME", "WHEN")
	shown := min(len(values), maxRows)
	for i, c := range values[:shown] {
		copyRow(p, c.Value, values[i:i+1])
	}
	for _, group := range byLink(values[shown:]) {
		copyRow(p, Plural(len(group), "more value"), group)
	}
	for _, group := range byLink(weights) {
		copyRow(p, Plural(len(group), lo.Ternary(group[0].Once, "constant", "streamed constant")), group)
	}
}

func byLink(copies []placement.Copy) [][]placement.Copy {
	return lo.PartitionBy(copies, func(c placement.Copy) placement.Copy { return placement.Copy{From: c.From, To: c.To, Once: c.Once} })
}

func copyRow(p *Page, what string, group []placement.Copy) {
	bytes := lo.SumBy(group, func(c placement.Copy) int64 { return c.Bytes })
	ns := lo.SumBy(group, func(c placement.Copy) int64 { return c.Time })
	p.Row(what, group[0].From, group[0].To, Bytes(bytes), Time(ns), lo.Ternary(group[0].Once, "once", "every run"))
}

// onHost says why nodes are on the host when there are accelerators.
func (r Plan) onHost(p *Page) {
	flow := r.Flow()
	reasons := r.Reasons(flow)
	because := func(s *Step) string { return reasons[s.Index].summary() }
	steps := lo.Filter(flow.Steps, func(s *Step, _ int) bool { return s.Device == r.Problem.Devices[0].Name })
	if len(steps) > 0 && len(r.Problem.Devices) > 1 {
		p.Gap()
		p.Row("ON THE HOST", "BECAUSE")
		for _, group := range lo.Slice(lo.PartitionBy(steps, because), 0, maxRows) {
			p.Row(cmp.Or(Ops(group), Plural(len(group), "node")), because(group[0]))
		}
	}
	for _, caveat := range r.Caveats() {
		p.Linef("%s", caveat)
	}
}

// Caveats names the nodes whose costs are less certain than their device's figures.
func (r Plan) Caveats() []string {
	var guessed, bounded, caveats []string
	for _, n := range lo.FromPtr(r.Graph).Nodes {
		if _, unknown := n.Op.(core.Opaque); unknown {
			guessed = append(guessed, n.Name)
		} else if n.Deferred {
			bounded = append(bounded, n.Name)
		}
	}
	if len(guessed) > 0 {
		caveats = append(caveats, "Estimated, as berth does not know their operators: "+Some(guessed))
	}
	if len(bounded) > 0 {
		caveats = append(caveats, "Priced at a bound, as their shapes depend on data: "+Some(bounded))
	}
	return caveats
}

func (r Plan) components(p *Page) {
	p.Gap()
	p.Row("COMPONENT", "ONCE", "PER RUN", "ALL RUNS")
	componentRows(p, r.Plan.Cost, r.Problem.Runs, Time)
}

func componentRows(p *Page, cost costmodel.Cost, runs int64, format func(int64) string) {
	row := func(name string, once, perRun int64) {
		p.Row(name, orDash(once, format), orDash(perRun, format), orDash(once+runs*perRun, format))
	}
	once, perRun := cost.Once.Values(), cost.PerRun.Values()
	for i, name := range costmodel.ComponentNames() {
		row(name, once[i], perRun[i])
	}
	row("total", Total(cost.Once), Total(cost.PerRun))
}

func (r Plan) verdict(p *Page) {
	p.Gap()
	if r.Saved {
		p.Linef("%s", SavedNote)
	} else {
		p.Linef("Lower bound %s: %s.", Time(r.Plan.LowerBound), Proof(r.Plan))
	}
	if r.Plan.Held != "" {
		p.Linef("%s", HeldNote)
	}
	if len(r.Problem.Devices) == 1 {
		return
	}
	parts := lo.Map(Baselines(r.Plan), func(b Baseline, _ int) string {
		if b.Total == nil {
			return b.Name + " not legal"
		}
		return b.Name + " " + Time(*b.Total)
	})
	p.Linef("Baselines: %s.", strings.Join(parts, ", "))
}

// What to say of a plan that was held, and of one that was saved.
const (
	HeldNote  = "A cheaper plan was found, but by too little to be worth taking."
	SavedNote = "This is a saved plan, priced anew. Nothing was solved."
)

// Proof says what a plan's lower bound shows.
func Proof(plan *placement.Plan) string {
	if plan.Optimal {
		return "the plan is proven optimal"
	}
	return "no plan is more than " + Gap(plan) + " cheaper"
}

// Gap returns a plan's gap as a percentage, rounded up so that it stays a bound.
func Gap(plan *placement.Plan) string {
	return humanize.FtoaWithDigits(max(math.Ceil(1e4*plan.Gap()), 1)/100, 2) + "%"
}

// A Baseline is the total of a simple rule, or nil where the rule gives no legal plan.
type Baseline struct {
	Name, Rule string
	Total      *int64
}

// Baselines lists a plan's baselines.
func Baselines(plan *placement.Plan) []Baseline {
	b := plan.Baselines
	return []Baseline{
		{"host only", "every node on the host", b.HostOnly},
		{"first fit", "fill the accelerators from the first node on", b.FirstFit},
		{"last fit", "fill the accelerators from the last node back", b.LastFit},
		{"cheapest per op", "each node where it is cheapest, blind to copies", b.CheapestOp},
	}
}
