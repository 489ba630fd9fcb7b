package planview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/berth/berth/internal/report"
)

// memoryChart is an accelerator's memory through one run. Heights are shares of the chart, from its foot.
type memoryChart struct {
	device
	Resident, Peak, Allocated int64
	Limit                     *int64
	LimitShown                bool // a limit far above the peak would flatten the chart
	PeakNode                  text
	Area                      string // a path in a square of 100
	ResidentAt, LimitAt       coordinate
	AllocatedAt               coordinate
	Levels, Ticks             []tick
}

func (v *view) memoryCharts(c clock) []memoryChart {
	var charts []memoryChart
	for i, d := range v.Problem.Devices[1:] {
		resident, used := v.memoryUse(d.Name)
		m := memoryChart{
			device: v.devices[d.Name], Resident: resident, Peak: max(resident, lo.Max(used)),
			Allocated: v.Footprints[d.Name], Limit: v.limit(i + 1), Ticks: c.ticks(),
		}
		if m.Peak == 0 {
			continue
		}
		if m.Peak > resident {
			m.PeakNode = show(v.Steps[slices.Index(used, m.Peak)].Name)
		}
		most := max(m.Peak, m.Allocated)
		if m.LimitShown = m.Limit != nil && *m.Limit/4 <= most; m.LimitShown {
			most = max(most, *m.Limit)
		}
		top := 1.1 * float64(most)
		height := func(bytes int64) coordinate { return percent(float64(bytes), top) }
		m.ResidentAt, m.AllocatedAt, m.LimitAt = height(resident), height(m.Allocated), height(lo.FromPtr(m.Limit))
		m.Area = c.area(lo.Map(used, func(bytes int64, _ int) coordinate { return height(bytes) }), m.ResidentAt)
		step := int64(1)
		for step < most/4 {
			step *= 2
		}
		for level := int64(0); level <= most/step; level++ {
			m.Levels = append(m.Levels, tick{height(level * step), report.Bytes(level * step)})
		}
		charts = append(charts, m)
	}
	return charts
}

// memoryUse returns the bytes that stay on a device for the whole run, and all that it holds at each step.
func (v *view) memoryUse(device string) (resident int64, used []int64) {
	change := make([]int64, len(v.Steps)+1)
	for _, value := range v.Values {
		here := lo.Filter(append([]*report.Step{value.Maker}, value.Readers...), func(s *report.Step, _ int) bool {
			return s != nil && s.Device == device
		})
		switch {
		case value.End == device, value.Maker == nil && value.Home == device, len(here) > 0 && value.Constant && !value.StreamedTo(device):
			resident += value.Bytes
		case len(here) > 0:
			change[here[0].Index] += value.Bytes
			change[here[len(here)-1].Index+1] -= value.Bytes
		}
	}
	held := resident
	for i, s := range v.Steps {
		held += change[i]
		used = append(used, held+lo.Ternary(s.Device == device, s.Chosen().Workspace, 0))
	}
	return resident, used
}

// area draws a height for each step. Each column takes the most of its steps, so that no peak is lost.
func (c clock) area(heights []coordinate, floor coordinate) string {
	const columns = 800
	tops := slices.Repeat([]coordinate{-1}, columns)
	column := func(ns int64) int { return min(int(percent(ns, c.end)*columns/100), columns-1) }
	for i, step := range c.steps {
		for x := column(step.from); x <= column(step.to); x++ {
			tops[x] = max(tops[x], heights[i])
		}
	}
	var path strings.Builder
	fmt.Fprintf(&path, "M0 %v", 100-floor)
	level := floor
	for x, top := range tops {
		if top >= 0 && top != level { // between regions, what is held stays
			level = top
			fmt.Fprintf(&path, "H%vV%v", percent(x, columns), 100-level)
		}
	}
	fmt.Fprintf(&path, "H100V%vz", 100-floor)
	return path.String()
}
