package report

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/placement"
)

// Node adds why a node is where it is, and what forcing it elsewhere would cost over so many runs.
func (p *Page) Node(e *placement.Explanation, runs int64) {
	name := e.Node
	if e.Op != "" {
		name += " (" + e.Op + ")"
	}
	if len(e.Alternatives) == 0 {
		p.Linef("%s runs on %s, the only device.", name, e.Device)
		return
	}
	p.Linef("%s runs on %s: %s.", name, e.Device, reason(e.Reason, e.Detail))
	for _, other := range e.Alternatives {
		switch {
		case other.Change != nil:
			p.Gap()
			p.change(other, runs)
		case len(e.Alternatives) == 1:
			p.Linef("It cannot be forced to %s.", other.Device)
		default:
			p.Gap()
			p.Linef("It cannot be forced to %s: %s.", other.Device, reason(other.Reason, other.Detail))
		}
	}
}

func (p *Page) change(other placement.Alternative, runs int64) {
	p.Linef("%s, and with the rest planned again, the total changes by %s%s.",
		lo.Ternary(other.Reason == placement.ReasonNoKernel, "With a kernel on ", "Forced to ")+other.Device,
		signed(other.Change.Total), lo.Ternary(other.Change.Proven, "", " in the best plan found"))
	p.Linef("That moves %s: %s.", Plural(len(other.Change.Moved), "node"), Some(other.Change.Moved))
	p.Gap()
	p.Row("CHANGE", "ONCE", "PER RUN", "ALL RUNS")
	componentRows(p, other.Change.Cost, runs, signed)
}

func reason(why placement.Reason, detail string) string {
	words := string(why)
	switch why {
	case placement.ReasonMemory:
		words = "memory is short"
	case placement.ReasonKept:
		words = "kept, although a cheaper plan has it elsewhere"
	}
	switch {
	case detail == "":
		return words
	case strings.HasPrefix(detail, words):
		return detail
	}
	return words + " (" + detail + ")"
}

// Payback adds when an accelerator is worth using for a problem, and the missing kernels that cost most.
func (p *Page) Payback(e *placement.PlanExplanation, problem *placement.Problem) {
	host := problem.Devices[0].Name
	bound, needed := lo.Find(problem.Nodes, func(n placement.Node) bool { return !lo.HasKey(n.Candidates, host) })
	switch {
	case len(problem.Devices) == 1:
		p.Linef("There is no accelerator.")
		return
	case needed:
		p.Linef("Every plan uses an accelerator: %s may not run on %s.", bound.Name, host)
	case e.PaybackRuns == 0:
		p.Linef("No accelerator pays back, at any run count up to a billion.")
	case e.PaybackRuns == 1:
		p.Linef("An accelerator pays back on the first run.")
	default:
		p.Linef("An accelerator pays back from %s on.", Plural(int(e.PaybackRuns), "run"))
	}
	if len(e.MissingKernels) == 0 {
		p.Linef("No kernel is missing.")
		return
	}
	p.Gap()
	p.Row("MISSING KERNEL", "DEVICE", "NODES", "TIME LOST", "COPIED PER RUN", "REASON")
	for _, k := range lo.Slice(e.MissingKernels, 0, maxRows) {
		p.Row(cmp.Or(k.Op, Some(k.Nodes)), k.Device, strconv.Itoa(len(k.Nodes)),
			lo.Ternary(k.AtMost, "at most ", "")+Time(k.Lost), Bytes(k.BytesMoved), k.Reason)
	}
}

// Ranking adds the best distinct plans, each compared with the first.
func (p *Page) Ranking(plans []*placement.Plan) {
	p.Row("PLAN", "TOTAL", "ABOVE THE BEST", "NODES", "REGIONS", "MOVED")
	best := plans[0].Assignment()
	for i, plan := range plans {
		moved := lo.FlatMap(plan.Regions, func(r placement.Region, _ int) []string {
			return lo.Filter(r.Nodes, func(node string, _ int) bool { return best[node] != r.Device })
		})
		moved = append(moved, slices.Sorted(maps.Keys(lo.OmitBy(plan.State, func(input, device string) bool {
			return plans[0].State[input] == device
		})))...)
		p.Row(strconv.Itoa(i+1), Time(plan.Total), orDash(plan.Total-plans[0].Total, signed), nodesByDevice(plan),
			strconv.Itoa(len(plan.Regions)), cmp.Or(Some(moved), "-"))
	}
	p.Gap()
	p.Linef("Plan 1 has the lower bound %s: %s.", Time(plans[0].LowerBound), Proof(plans[0]))
}

func nodesByDevice(plan *placement.Plan) string {
	return tally(lo.MapToSlice(plan.Assignment(), func(_, device string) string { return "on " + device }))
}

// Sweep adds the ranges of a parameter over which the plan stays the same.
func (p *Page) Sweep(parameter string, spans []placement.Span) {
	p.Row(strings.ToUpper(parameter), "NODES", "REGIONS", "STREAMED", "TOTAL AT THE START", "MOVED")
	for _, span := range spans {
		extent := Extent(span)
		if span.Plan == nil {
			p.Row(extent, "-", "-", "-", "-", span.Err.Error())
			continue
		}
		streamed := lo.Flatten(lo.Values(span.Plan.Streamed))
		p.Row(extent, nodesByDevice(span.Plan),
			strconv.Itoa(len(span.Plan.Regions)), strconv.Itoa(len(streamed)), Time(span.Plan.Total), cmp.Or(Some(span.Moved), "-"))
	}
}

// Extent returns a span's range, as "1 to 63".
func Extent(span placement.Span) string {
	if span.To == span.From {
		return humanize.Comma(span.From)
	}
	return humanize.Comma(span.From) + " to " + humanize.Comma(span.To)
}
