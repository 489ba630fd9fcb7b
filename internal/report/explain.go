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
		p.Gap()
		if other.Change == nil {
			p.Linef("It cannot be forced to %s: %s.", other.Device, reason(other.Reason, other.Detail))
			continue
		}
		p.Linef("%s, with the rest planned again, the total changes by %s%s.",
			lo.Ternary(other.Reason == placement.ReasonNoKernel, "With a kernel on ", "Forced to ")+other.Device,
			signed(other.Change.Total), lo.Ternary(other.Change.Proven, "", " in the best plan found"))
		p.Linef("That moves %s: %s.", Plural(len(other.Change.Moved), "node"), Some(other.Change.Moved))
		p.Gap()
		p.Row("CHANGE", "ONCE", "PER RUN", "ALL RUNS")
		componentRows(p, other.Change.Cost, runs, signed)
	}
}

func reason(why placement.Reason, detail string) string {
	switch {
	case detail == "":
		return string(why)
	case strings.HasPrefix(detail, string(why)):
		return detail
	}
	return string(why) + " (" + detail + ")"
}

// Payback adds when an accelerator is worth using, and the missing kernels that cost most.
func (p *Page) Payback(e *placement.PlanExplanation) {
	if e.PaybackRuns > 0 {
		p.Linef("An accelerator pays back from %s on.", Plural(int(e.PaybackRuns), "run"))
	} else {
		p.Linef("There is no run count at which an accelerator starts to beat the host alone.")
	}
	if len(e.MissingKernels) == 0 {
		return
	}
	p.Gap()
	p.Row("MISSING KERNEL", "DEVICE", "NODES", "TIME LOST", "COPIED PER RUN", "REASON")
	for _, k := range lo.Slice(e.MissingKernels, 0, maxRows) {
		p.Row(cmp.Or(k.Op, Some(k.Nodes)), k.Device, strconv.Itoa(len(k.Nodes)),
			lo.Ternary(k.AtMost, "at most ", "")+Time(k.Lost), Bytes(k.BytesMoved), k.Reason)
	}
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
		devices := slices.Collect(maps.Values(span.Plan.Assignment()))
		streamed := lo.Flatten(lo.Values(span.Plan.Streamed))
		p.Row(extent, tally(lo.Map(devices, func(d string, _ int) string { return "on " + d })),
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
