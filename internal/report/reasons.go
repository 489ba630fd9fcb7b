package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/placement"
)

// A Reason says why a node is not on another device. It weighs moving that node alone, so it takes no search.
type Reason struct {
	Kind   ReasonKind
	Detail string
}

// A ReasonKind is what decided against a device.
type ReasonKind string

// The kinds of reason.
const (
	Saved    ReasonKind = "saved"
	Kept     ReasonKind = "kept"
	Pinned   ReasonKind = "pinned"
	Margin   ReasonKind = "margin"
	Memory   ReasonKind = "memory"
	Launch   ReasonKind = "region cost"
	Copies   ReasonKind = "copies"
	Cheaper  ReasonKind = "cheaper"
	NoKernel ReasonKind = "no kernel"
	Alone    ReasonKind = "only device"
)

// Reasons returns, for each step of the plan's flow, the most telling reason against any other device.
func (r Plan) Reasons(f *Flow) []Reason {
	telling := []ReasonKind{Saved, Kept, Pinned, Margin, Memory, Launch, Copies, Cheaper, NoKernel}
	w := weigher{
		Plan:    r,
		links:   lo.KeyBy(r.Problem.Links, func(l costmodel.Link) [2]string { return [2]string{l.From, l.To} }),
		devices: lo.KeyBy(r.Problem.Devices, func(d placement.Device) string { return d.Name }),
	}
	for _, s := range f.Steps {
		for _, c := range s.Candidates {
			w.mostBytes = max(w.mostBytes, float64(c.Workspace))
		}
	}
	w.mostBytes += lo.SumBy(f.Values, func(v *Value) float64 { return float64(v.Bytes) })
	return lo.Map(f.Steps, func(s *Step, _ int) Reason {
		reasons := lo.FilterMap(r.Problem.Devices, func(d placement.Device, _ int) (Reason, bool) {
			if d.Name == s.Device {
				return Reason{}, false
			}
			return w.against(s, d), true
		})
		if len(reasons) == 0 {
			return Reason{Kind: Alone}
		}
		return slices.MinFunc(reasons, func(a, b Reason) int { return slices.Index(telling, a.Kind) - slices.Index(telling, b.Kind) })
	})
}

// A weigher prices moves over all runs. It uses floats, since a move that no plan makes may overflow.
type weigher struct {
	Plan
	links   map[[2]string]costmodel.Link
	devices map[string]placement.Device
	// mostBytes is more than any plan holds on one device, so a limit above it decides nothing.
	mostBytes float64
}

func (w weigher) against(s *Step, other placement.Device) Reason {
	candidate, allowed := s.Candidates[other.Name]
	if exclusion := s.Excluded[other.Name]; !allowed {
		return Reason{lo.Ternary(exclusion.Pinned, Pinned, NoKernel), cmp.Or(exclusion.Reason, "no candidate on "+other.Name)}
	}
	if w.Saved {
		return Reason{Saved, "the saved plan says so"}
	}
	saving, copies := w.allRuns(s.Chosen().Cost)-w.allRuns(candidate.Cost), w.addedCopies(s, other.Name)
	regions := w.allRuns(other.Region) + w.allRuns(w.devices[s.Device].Region)
	gain := saving - copies
	says := func(kind ReasonKind, format string, times ...float64) Reason {
		args := lo.Map(times, func(ns float64, _ int) string { return Time(int64(min(ns, math.MaxInt64/2))) })
		return Reason{kind, other.Name + fmt.Sprintf(format, lo.ToAnySlice(args)...)}
	}
	switch {
	case gain <= 0 && saving < 0:
		return says(Cheaper, " would take %s more", -saving)
	case gain <= 0 && copies == 0:
		return says(Cheaper, " would cost the same")
	case gain <= 0:
		return says(Copies, " would save %s but add %s of copies", saving, copies)
	case gain <= regions && !w.overfills(s, other):
		return says(Launch, " would save %s, and a region more costs up to %s", gain, regions)
	case w.Plan.Plan.Held == placement.HeldByMargin && !w.overfills(s, other):
		return says(Margin, " would save %s, too little to leave the host", gain-regions)
	case other.Memory != nil && w.mostBytes > float64(*other.Memory):
		return says(Memory, " would save %s, but its memory is taken", gain)
	}
	return says(Kept, " would save %s; this plan was kept, or the search ended early", gain-regions)
}

func (w weigher) allRuns(cost costmodel.Cost) float64 {
	var ns float64
	perRun := cost.PerRun.Values()
	for i, once := range cost.Once.Values() {
		ns += float64(once) + float64(w.Problem.Runs)*float64(perRun[i])
	}
	return ns
}

// addedCopies is how much longer the plan's copies would take with s on another device. It may be negative.
func (w weigher) addedCopies(s *Step, to string) float64 {
	var added float64
	for _, v := range s.Reads {
		if v.readersOn[to] == 0 && v.End != to {
			added += w.copying(v, v.Home, to)
		}
		if v.readersOn[s.Device] == 1 && v.End != s.Device {
			added -= w.copying(v, v.Home, s.Device)
		}
	}
	for _, v := range s.Writes {
		for _, d := range w.Problem.Devices {
			if v.readersOn[d.Name] > 0 || v.End == d.Name {
				added += w.copying(v, to, d.Name) - w.copying(v, s.Device, d.Name)
			}
		}
	}
	return added
}

func (w weigher) copying(v *Value, from, to string) float64 {
	if from == to {
		return 0
	}
	ns, err := w.links[[2]string{from, to}].CopyTime(v.Bytes)
	if err != nil {
		ns = math.MaxInt64
	}
	if v.Constant && !v.StreamedTo(to) {
		return float64(ns)
	}
	return float64(ns) * float64(w.Problem.Runs)
}

// overfills reports whether the constants of s do not fit beside what a device holds at its peak.
func (w weigher) overfills(s *Step, d placement.Device) bool {
	weights := lo.SumBy(s.Reads, func(v *Value) int64 { return lo.Ternary(v.Constant && v.readersOn[d.Name] == 0, v.Bytes, 0) })
	return d.Memory != nil && weights > *d.Memory-w.Plan.Plan.PeakMemory[d.Name]
}

// summary leaves out the node's own figures, so that nodes can be grouped by it.
func (r Reason) summary() string {
	switch r.Kind {
	case Cheaper, Copies, Launch:
		return "cheaper, once copies and set-up are counted"
	case Margin:
		return "an accelerator would gain too little"
	case Memory:
		return "an accelerator's memory is short"
	case Kept:
		return "this plan was kept, or the search ended early"
	}
	return r.Detail
}
