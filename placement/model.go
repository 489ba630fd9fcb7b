package placement

import (
	"math"

	"github.com/berth/berth/costmodel"
)

const (
	host      = 0
	none      = -1
	unlimited = math.MaxInt64
)

// A model is a checked problem in dense form, with every cost summed over all runs.
//
// A site is something that needs a device. Sites below nodes are the nodes, in dependency order. The others are the
// carried pairs: such a site makes the pair's input and reads its result, so its copies need no rule of their own.
//
// No sum over one plan exceeds worst or allBytes, which fit in 63 bits, so the solver adds without checking.
type model struct {
	problem *Problem
	devices int
	nodes   int
	sites   int

	deviceIndex map[string]int
	valueIndex  map[string]int
	siteIndex   map[string]int
	nodeOf      []int // by site, the index in the problem

	limit   []int64 // by device
	region  []int64 // by device
	settled []int64 // by device, the bytes that start or end there
	links   []costmodel.Link

	legal     domain  // the candidates of the problem
	cost      []int64 // by slot
	workspace []int64 // by slot

	values          []value
	copyTimes       []int64 // by size class, source and target
	inputs, outputs lists   // by site, distinct values
	readers         lists   // by value, ascending sites
	before, after   lists   // by node, distinct nodes

	worst    int64
	allBytes int64
}

type value struct {
	bytes      int64
	sizeClass  int
	maker      int // a site, or none
	carrier    int // the site of its carried pair, or none
	start      int // a device, if there is no maker
	end        int // a device, or none
	constant   bool
	streamable bool
}

// A domain says, by slot, which devices each site may take.
type domain []bool

// slot indexes tables that have an entry for each device of each site, or of each value.
func (m *model) slot(item, device int) int { return item*m.devices + device }

func (m *model) node(site int) *Node { return &m.problem.Nodes[m.nodeOf[site]] }

func (m *model) deviceName(device int) string { return m.problem.Devices[device].Name }

// size measures the work of one pass over the model.
func (m *model) size() int {
	return m.sites + len(m.values) + len(m.inputs.items) + len(m.outputs.items)
}

// limited reports whether any device has a memory limit.
func (m *model) limited() bool {
	for _, limit := range m.limit {
		if limit != unlimited {
			return true
		}
	}
	return false
}

// only returns the one device that a site may take, or none if it has a choice.
func (m *model) only(allowed domain, site int) int {
	found := none
	for device := range m.devices {
		if allowed[m.slot(site, device)] {
			if found != none {
				return none
			}
			found = device
		}
	}
	return found
}

// pin leaves a site no device but the given one.
func (m *model) pin(allowed domain, site, device int) {
	clear(allowed[m.slot(site, 0):m.slot(site+1, 0)])
	allowed[m.slot(site, device)] = true
}

// copyTime is the time of one copy.
func (m *model) copyTime(v *value, from, to int) int64 {
	return m.copyTimes[(v.sizeClass*m.devices+from)*m.devices+to]
}

// copyCost is the time of a copy over all runs.
func (m *model) copyCost(v *value, from, to int, streamed bool) int64 {
	if v.constant && !streamed {
		return m.copyTime(v, from, to)
	}
	return m.copyTime(v, from, to) * m.problem.Runs
}

// source is the device on which a value first appears.
func (v *value) source(devices []int) int {
	if v.maker == none {
		return v.start
	}
	return devices[v.maker]
}

// settledOn reports whether a value starts or ends on a device in every plan.
func (v *value) settledOn(device int) bool { return v.start == device || v.end == device }

// lists packs many short lists of integers into two allocations.
type lists struct {
	ends  []int
	items []int
}

func (l *lists) at(i int) []int {
	if i == 0 {
		return l.items[:l.ends[0]]
	}
	return l.items[l.ends[i-1]:l.ends[i]]
}

// add appends a list.
func (l *lists) add(items ...int) {
	l.items = append(l.items, items...)
	l.ends = append(l.ends, len(l.items))
}

// invert returns, for each of count items, the lists that hold it, in ascending order.
func (l *lists) invert(count int) lists {
	inverse := lists{ends: make([]int, count), items: make([]int, len(l.items))}
	for _, item := range l.items {
		inverse.ends[item]++
	}
	start := 0
	for item, length := range inverse.ends {
		inverse.ends[item], start = start, start+length
	}
	for list := range l.ends {
		for _, item := range l.at(list) {
			inverse.items[inverse.ends[item]] = list
			inverse.ends[item]++
		}
	}
	return inverse
}

func filled[T comparable](length int, item T) []T {
	items := make([]T, length)
	for i := range items {
		items[i] = item
	}
	return items
}
