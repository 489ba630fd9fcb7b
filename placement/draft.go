package placement

import "slices"

// A draft is a choice that can be changed a site at a time, with its cost and memory kept up to date.
// Memory is that of one fixed order, and regions are those of the dearest path, which no order can beat.
//
// Nodes, copies and resident bytes follow each change at once. Peaks and regions need a pass over the graph, so until
// refresh is called they are estimates that never err upwards: a change that looks bad by them is bad.
type draft struct {
	*model
	choice
	order    []int
	position []int // by node, in that order

	paid     int64   // for nodes and copies
	demand   []int32 // by value and device, the readers there, and one if it ends there
	resident []int64 // by device

	regions            int64
	pathPrev, pathNext []int // by node, its neighbours on the dearest path; offPath if it is not on it
	pathCost           []int64
	pathVia            []int

	peaks     []int64    // by device
	peakAt    []int      // by device, a position
	arrivals  [][]int64  // by limited device and position, the change in live bytes
	lifetimes []lifetime // by value and device
}

const offPath = -2

// A lifetime is the positions from first up to, but not including, end.
type lifetime struct{ first, end int32 }

func (m *model) newDraft(l *layout) *draft {
	slots := len(m.values) * m.devices
	d := &draft{
		model: m, choice: choice{slices.Clone(l.device), make([]bool, slots)},
		order: l.order, position: make([]int, m.nodes),
		demand: make([]int32, slots), resident: slices.Clone(m.settled),
		pathPrev: make([]int, m.nodes), pathNext: make([]int, m.nodes),
		pathCost: make([]int64, m.nodes), pathVia: make([]int, m.nodes),
		peaks: make([]int64, m.devices), peakAt: make([]int, m.devices),
		arrivals: make([][]int64, m.devices), lifetimes: make([]lifetime, slots),
	}
	copy(d.streamed, l.streamed)
	d.paid = m.choiceCost(d.choice)
	for device, limit := range m.limit {
		if limit != unlimited {
			d.arrivals[device] = make([]int64, m.nodes+1)
			d.resident[device], _ = m.holdings(d.choice, device)
		}
	}
	for position, node := range l.order {
		d.position[node] = position
	}
	for id := range m.values {
		for _, reader := range m.readers.at(id) {
			d.demand[m.slot(id, d.device[reader])]++
		}
		if end := m.values[id].end; end != none {
			d.demand[m.slot(id, end)]++
		}
	}
	for site, device := range d.device {
		d.retime(site, device, +1)
	}
	d.refreshPeaks()
	d.refreshRegions()
	d.adoptPath()
	return d
}

// move puts a site on another device.
func (d *draft) move(site, to int) {
	from := d.device[site]
	d.paid += d.cost[d.slot(site, to)] - d.cost[d.slot(site, from)]
	for _, id := range d.inputs.at(site) {
		if slot := d.slot(id, from); d.demand[slot] == 1 {
			d.fetch(id, from, -1)
		}
		d.demand[d.slot(id, from)]--
		if d.demand[d.slot(id, to)]++; d.demand[d.slot(id, to)] == 1 {
			d.fetch(id, to, +1)
		}
	}
	for _, id := range d.outputs.at(site) {
		v := &d.values[id]
		for target, readers := range d.demand[d.slot(id, 0):d.slot(id+1, 0)] {
			if readers > 0 {
				d.paid += (d.copyTime(v, to, target) - d.copyTime(v, from, target)) * d.problem.Runs
			}
		}
	}
	if site >= d.nodes {
		d.resident[from] -= d.stateBytes(site)
		d.resident[to] += d.stateBytes(site)
		d.device[site] = to
		return
	}
	d.regions -= d.regionsAround(site)
	d.device[site] = to
	d.regions += d.regionsAround(site)
}

// fetch books or takes back the copy of a value to a device.
func (d *draft) fetch(id, device int, sign int64) {
	v, streamed := &d.values[id], d.streamed[d.slot(id, device)]
	d.paid += sign * d.copyCost(v, v.source(d.device), device, streamed)
	if v.constant && !streamed && v.end != device {
		d.resident[device] += sign * v.bytes
	}
}

// toggle switches a constant between staying on a device and streaming to it.
func (d *draft) toggle(id, device int) {
	slot := d.slot(id, device)
	if d.demand[slot] > 0 {
		d.fetch(id, device, -1)
		defer d.fetch(id, device, +1)
	}
	d.streamed[slot] = !d.streamed[slot]
}

// regionsAround is what the dearest path pays for stepping to a node and from it.
func (d *draft) regionsAround(node int) int64 {
	previous, next := d.pathPrev[node], d.pathNext[node]
	if previous == offPath {
		return 0
	}
	var cost int64
	if previous == none || d.device[previous] != d.device[node] {
		cost = d.region[d.device[node]]
	}
	if next != none && d.device[next] != d.device[node] {
		cost += d.region[d.device[next]]
	}
	return cost
}

// relief is the most that the peak of a device can fall when a site leaves it or joins it.
func (d *draft) relief(site, device int) (bytes int64) {
	if d.arrivals[device] == nil {
		return 0
	}
	at := int32(d.peakAt[device])
	for _, ids := range d.touched(site) {
		for _, id := range ids {
			if life := d.lifetimes[d.slot(id, device)]; life.first <= at && at < life.end {
				bytes += d.values[id].bytes
			}
		}
	}
	if site < d.nodes && d.position[site] == int(at) {
		bytes += d.workspace[d.slot(site, device)]
	}
	return bytes
}

// retime updates the lifetimes on a device that a site has joined (+1) or left (-1).
func (d *draft) retime(site, device int, sign int64) {
	if d.arrivals[device] == nil {
		return
	}
	if site < d.nodes {
		position := int32(d.position[site])
		d.hold(device, lifetime{position, position + 1}, sign*d.workspace[d.slot(site, device)])
	}
	for _, ids := range d.touched(site) {
		for _, id := range ids {
			d.retimeValue(id, device)
		}
	}
}

func (d *draft) retimeValue(id, device int) {
	life := &d.lifetimes[d.slot(id, device)]
	d.hold(device, *life, -d.values[id].bytes)
	if *life = (lifetime{}); d.stays(d.choice, id, device) {
		return
	}
	touch := func(site int) {
		if site == none || site >= d.nodes || d.device[site] != device {
			return
		}
		position := int32(d.position[site])
		if life.end == 0 || position < life.first {
			life.first = position
		}
		life.end = max(life.end, position+1)
	}
	touch(d.values[id].maker)
	for _, reader := range d.readers.at(id) {
		touch(reader)
	}
	d.hold(device, *life, d.values[id].bytes)
}

func (d *draft) hold(device int, life lifetime, bytes int64) {
	d.arrivals[device][life.first] += bytes
	d.arrivals[device][life.end] -= bytes
}

func (d *draft) refreshPeaks() {
	for device, arrivals := range d.arrivals {
		var live, peak int64
		at := 0
		for position, bytes := range arrivals {
			if live += bytes; live > peak {
				peak, at = live, position
			}
		}
		d.peaks[device], d.peakAt[device] = peak, at
	}
}

// refreshRegions finds the dearest path and returns its cost.
func (d *draft) refreshRegions() int64 {
	var dearest int64
	for node, device := range d.device[:d.nodes] {
		cost, via := d.region[device], none
		for _, maker := range d.before.at(node) {
			through := d.pathCost[maker]
			if d.device[maker] != device {
				through += d.region[device]
			}
			if through >= cost {
				cost, via = through, maker
			}
		}
		d.pathCost[node], d.pathVia[node], dearest = cost, via, max(dearest, cost)
	}
	return dearest
}

// adoptPath makes the path that refreshRegions found the one by which changes are estimated.
func (d *draft) adoptPath() {
	last := 0
	for node, cost := range d.pathCost {
		if d.pathPrev[node] = offPath; cost >= d.pathCost[last] {
			last = node
		}
	}
	d.regions = d.pathCost[last]
	for node, next := last, none; node != none; node, next = d.pathVia[node], node {
		d.pathPrev[node], d.pathNext[node] = d.pathVia[node], next
	}
}
