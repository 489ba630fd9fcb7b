package planview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/placement"
)

// summary is the head of the page.
type summary struct {
	Title    text
	Settings []text
	Basis    text // what the times rest on
	Prior    bool // whether some of that was never measured
	Figures  []figure
	Devices  []deviceRow
	Notes    []text
}

type figure struct{ Label, Value, Note string }

type deviceRow struct {
	device
	Model, Figures text
	Nodes, Regions int
	Busy           int64
	Memory         string
	Filled         coordinate // the share of the limit, if Limited
	Limited        bool
}

func (v *view) summary() summary {
	runs := report.Plural(int(v.Problem.Runs), "run")
	s := summary{Title: show(v.Title), Settings: showAll(append(slices.Clone(v.Settings), runs))}
	if v.Machine != nil && v.Machine.Name != "" {
		s.Settings = slices.Insert(s.Settings, 0, show(v.Machine.Name))
	}
	s.Basis, s.Prior = v.basis()
	s.Figures = []figure{
		{"Total", report.Time(v.plan.Total), "over " + runs},
		{"Each run", report.Time(report.Total(v.plan.Cost.PerRun)), "after " + report.Time(report.Total(v.plan.Cost.Once)) + " of set-up"},
	}
	if onHost := v.plan.Baselines.HostOnly; onHost != nil && len(v.devices) > 1 && v.plan.Total > 0 {
		s.Figures = append(s.Figures, figure{"Speed-up", ratio(*onHost, v.plan.Total), "the host alone takes " + report.Time(*onHost)})
	}
	everyRun := lo.Reject(v.plan.Copies, func(c placement.Copy, _ int) bool { return c.Once })
	s.Figures = append(s.Figures, figure{"Copied each run", report.Bytes(bytesOf(everyRun)), "in " + copies(len(everyRun))})
	for i := range v.Problem.Devices {
		s.Devices = append(s.Devices, v.deviceRow(i))
	}
	s.Notes = showAll(v.Caveats())
	if v.Saved {
		s.Notes = append(s.Notes, report.SavedNote)
	} else {
		proof := lo.Ternary(v.plan.Optimal, "Proven", "Within "+report.Gap(v.plan))
		s.Figures = append(s.Figures, figure{"Optimality", proof, "no plan is below " + report.Time(v.plan.LowerBound)})
	}
	if v.plan.Held != "" {
		s.Notes = append(s.Notes, report.HeldNote)
	}
	for _, err := range v.Unusable {
		s.Notes = append(s.Notes, show("Not usable: "+err.Error()))
	}
	return s
}

func (v *view) basis() (basis text, prior bool) {
	if v.Machine == nil {
		return "Costs as the problem file gives them", false
	}
	guessed := lo.FilterMap(v.Machine.Devices, func(d costmodel.Device, _ int) (string, bool) { return d.Name, d.Source == costmodel.Prior })
	switch len(guessed) {
	case 0:
		return "Predicted from calibrated figures", false
	case len(v.Machine.Devices):
		return "Predicted from priors, not measured", true
	}
	return show("Predicted from priors for " + strings.Join(guessed, ", ") + "; the rest is calibrated"), true
}

func (v *view) deviceRow(index int) deviceRow {
	name := v.Problem.Devices[index].Name
	row := deviceRow{device: v.devices[name], Memory: "–"}
	for i, region := range v.plan.Regions {
		if region.Device == name {
			row.Nodes, row.Regions, row.Busy = row.Nodes+len(region.Nodes), row.Regions+1, row.Busy+v.regionTime(i)
		}
	}
	if v.Machine != nil {
		d := &v.Machine.Devices[index]
		row.Model, row.Figures = show(report.Model(d)), show(report.Figures(d))
	}
	if index > 0 {
		used, limit := cmp.Or(v.Footprints[name], v.plan.PeakMemory[name]), v.limit(index)
		if row.Memory = report.Bytes(used); limit != nil {
			row.Memory, row.Filled, row.Limited = row.Memory+" of "+report.Bytes(*limit), percent(used, *limit), true
		}
	}
	return row
}

// limit returns the memory that the user gave a device. A model's problem has less, as some is set aside.
func (v *view) limit(device int) *int64 {
	if v.Machine != nil {
		return lo.EmptyableToPtr(v.Machine.Devices[device].Memory)
	}
	return v.Problem.Devices[device].Memory
}

// regionTime is a region's share of one run, without its copies.
func (v *view) regionTime(region int) int64 {
	return v.regionOverhead(region) + lo.SumBy(v.regions[region], func(s *report.Step) int64 { return perRun(s.Chosen()) })
}

func (v *view) regionOverhead(region int) int64 {
	return report.Total(v.Problem.Devices[v.deviceOf(region).Index].Region.PerRun)
}

func (v *view) deviceOf(region int) device { return v.devices[v.plan.Regions[region].Device] }

func ratio(a, b int64) string {
	r := float64(a) / float64(b)
	if r >= 99.95 {
		return humanize.Comma(int64(r+0.5)) + "×"
	}
	return fmt.Sprintf("%.*f×", lo.Ternary(r < 9.995, 2, 1), r)
}

func bytesOf(copies []placement.Copy) int64 {
	return lo.SumBy(copies, func(c placement.Copy) int64 { return c.Bytes })
}

func copies(n int) string { return humanize.Comma(int64(n)) + lo.Ternary(n == 1, " copy", " copies") }
