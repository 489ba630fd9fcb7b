package planview

import (
	"fmt"
	"math"
	"strings"

	"github.com/samber/lo"

	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/placement"
)

// An interval is a part of one run, in nanoseconds from its start.
type interval struct{ from, to int64 }

// A clock lays one steady run along its predicted time. The objective overlaps nothing, so neither does the clock:
// a copy is made just before its first reader, or at the end if it has none.
type clock struct {
	regions []interval
	steps   []interval   // each includes the copies that it waits for
	busy    [][]interval // by device, and then the copies
	end     int64
}

func (v *view) clock() clock {
	c := clock{busy: make([][]interval, len(v.devices)+1)}
	spend := func(lane int, ns int64) {
		if ns > 0 {
			c.busy[lane] = append(c.busy[lane], interval{c.end, c.end + ns})
			c.end += ns
		}
	}
	waits := make([]int64, len(v.Steps)+1)
	for _, value := range v.Values {
		for _, made := range value.Copies {
			if made.Once {
				continue
			}
			at := len(v.Steps)
			if reader := firstReader(value, made); reader != nil {
				at = reader.Index
			}
			waits[at] += made.Time
		}
	}
	copyLane := len(v.devices)
	for i, steps := range v.regions {
		lane, start := v.deviceOf(i).Index, c.end
		for _, s := range steps {
			from := c.end
			spend(copyLane, waits[s.Index])
			spend(lane, perRun(s.Chosen()))
			c.steps = append(c.steps, interval{from, c.end})
		}
		spend(lane, v.regionOverhead(i))
		c.regions = append(c.regions, interval{start, c.end})
	}
	spend(copyLane, waits[len(v.Steps)])
	return c
}

// firstReader returns the step that a copy is made for, or nil if it only delivers a result.
func firstReader(value *report.Value, c placement.Copy) *report.Step {
	return lo.FindOrElse(value.Readers, nil, func(s *report.Step) bool { return s.Device == c.To })
}

// timeline has a lane for each device and one for the copies. Its paths are 100 wide and 1 high.
type timeline struct {
	Lanes   []lane
	Regions []stretch
	Ticks   []tick
}

type lane struct {
	device
	Path string
}

type stretch struct {
	Number      int
	Left, Width coordinate
	Device      text
	Time        int64
}

type tick struct {
	At    coordinate
	Label string
}

func (v *view) timeline(c clock) timeline {
	t := timeline{Ticks: c.ticks()}
	for i, d := range v.Problem.Devices {
		t.Lanes = append(t.Lanes, lane{v.devices[d.Name], c.path(c.busy[i])})
	}
	if len(v.devices) > 1 {
		t.Lanes = append(t.Lanes, lane{device{Name: "copies", Class: "copy"}, c.path(c.busy[len(v.devices)])})
	}
	for i, r := range c.regions[:v.drawnRegions] {
		t.Regions = append(t.Regions, stretch{i + 1, percent(r.from, c.end), percent(r.to-r.from, c.end), v.deviceOf(i).Name, v.regionTime(i)})
	}
	return t
}

// path draws intervals as boxes. It joins those that no screen could tell apart, and keeps the shortest visible.
func (c clock) path(intervals []interval) string {
	const finest = 0.06
	var path strings.Builder
	for len(intervals) > 0 {
		from, to := percent(intervals[0].from, c.end), coordinate(0)
		for len(intervals) > 0 && percent(intervals[0].from, c.end) <= max(from, to)+finest/2 {
			to, intervals = percent(intervals[0].to, c.end), intervals[1:]
		}
		fmt.Fprintf(&path, "M%v 0H%vV1H%vz", from, max(to, from+finest), from)
	}
	return path.String()
}

// ticks marks about five round times.
func (c clock) ticks() []tick {
	rough := max(float64(c.end)/6, 1)
	unit := math.Pow(10, math.Floor(math.Log10(rough)))
	step := unit * lo.FindOrElse([]float64{1, 2, 5}, 10, func(factor float64) bool { return factor*unit >= rough })
	ticks := []tick{{0, "0"}}
	for at := step; at < 0.97*float64(c.end); at += step {
		ticks = append(ticks, tick{percent(at, float64(c.end)), roundTime(at)})
	}
	return ticks
}

// roundTime drops the zeros that a round time would end in.
func roundTime(ns float64) string {
	number, unit, _ := strings.Cut(report.Time(int64(ns)), " ")
	if strings.Contains(number, ".") {
		number = strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
	}
	return number + " " + unit
}
