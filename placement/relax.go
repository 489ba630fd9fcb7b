package placement

import (
	"math"

	"github.com/berth/berth/placement/internal/mincut"
)

// The relaxation is the problem with prices in place of its two hard parts, regions and memory (see rules.go).
// What remains, nodes and copies, is a minimum cut, and its value is a lower bound on every legal plan.
//
// With one accelerator, a node is a vertex that is in the set if it runs there. A copy is paid when the maker is on one
// side and any reader on the other, which takes one helper vertex for each direction.
//
// With two, picture them as wings on either side of the host, and give a node one vertex for each. The second is in the
// set when the node is NOT on its wing, so "not on both" is an edge, and the problem is still a cut. A copy between the
// wings is charged as leaving one and entering the other, never for more than the link costs.
//
// Further accelerators share the two wings. Inside a wing copies are free and each node takes its cheapest device,
// which can only lower the cost, so the bound holds.
type relaxation struct {
	*model
	work  *budget
	wings [][]int // their devices
	wing  []int   // by device; none for the host
	fares []fare  // by size class and wing
	shift int     // a nanosecond is 2^shift units, so that fractions of prices are not lost
	graph mincut.Graph

	footprint []int64 // by slot

	scope // of the branch at hand

	// The solve in progress.
	tariff   *tariff
	constant int64
	pick     []int // by site and wing, the cheapest device
}

// A fare is the least that one copy pays for entering or leaving a wing.
type fare struct{ enter, leave int64 }

// A column is a solution of the relaxation. Its cost and memory are as the relaxation counts them.
type column struct {
	choice
	cost     float64 // in nanoseconds, without prices
	resident []int64 // by device
}

func newRelaxation(m *model, work *budget) *relaxation {
	r := &relaxation{model: m, work: work, wings: make([][]int, min(2, m.devices-1)), wing: filled(m.devices, none)}
	for device := host + 1; device < m.devices; device++ {
		r.wing[device] = (device - 1) % 2
		r.wings[r.wing[device]] = append(r.wings[r.wing[device]], device)
	}
	for class := range len(m.copyTimes) / len(m.links) {
		r.fares = append(r.fares, r.faresOf(&value{sizeClass: class})...)
	}
	r.footprint, r.scope = m.footprints(), m.newScope(m.legal)
	r.tariff = r.newTariff()
	r.pick = make([]int, m.sites*len(r.wings))
	// A cost is counted once for each reader, and memory prices add their ceiling.
	readers := 0
	for id := range m.values {
		readers = max(readers, len(m.readers.at(id)))
	}
	_, bits := math.Frexp(float64(m.worst+1) * float64(readers+4) * float64(m.devices) * 4 * priceCeiling)
	r.shift = min(20, 60-bits)
	return r
}

func (r *relaxation) faresOf(v *value) []fare {
	fares := filled(len(r.wings), fare{unlimited, unlimited})
	for device := host + 1; device < r.devices; device++ {
		f := &fares[r.wing[device]]
		f.enter, f.leave = min(f.enter, r.copyTime(v, host, device)), min(f.leave, r.copyTime(v, device, host))
	}
	for from := host + 1; from < r.devices; from++ {
		for to := host + 1; to < r.devices; to++ {
			if source, target := &fares[r.wing[from]], &fares[r.wing[to]]; source != target {
				target.enter = min(target.enter, r.copyTime(v, from, to))
				source.leave = min(source.leave, r.copyTime(v, from, to)-target.enter)
			}
		}
	}
	return fares
}

// crowded reports whether some accelerators share a wing.
func (r *relaxation) crowded() bool { return r.devices-1 > len(r.wings) }

// units converts nanoseconds, rounding down.
func (r *relaxation) units(ns int64) int64 {
	if r.shift < 0 {
		return ns >> -r.shift
	}
	return ns << r.shift
}

// solve returns the best solution at the given prices and the bound that it proves, or nil if the budget ran out.
func (r *relaxation) solve(rules []*rule, weights []float64) (*column, int64) {
	r.tariff.set(r, rules, weights)
	r.constant = -r.tariff.refund
	r.graph.Reset()
	r.graph.Vertex((r.sites + r.devices) * len(r.wings))
	for site := range r.sites {
		r.addSite(site)
	}
	for device := range r.devices {
		for wing := range r.wings {
			r.fix(r.anchor(device), wing, r.wing[device] == wing)
		}
	}
	for id := range r.values {
		r.addValue(id)
	}
	r.addRegions()
	r.work.spend(3 * r.size() * len(r.wings))
	cut, solved := r.graph.Solve(r.work.spend)
	if !solved {
		return nil, 0
	}
	units := cut + r.constant
	c := r.readColumn()
	c.cost = math.Ldexp(float64(units-r.tariff.paidBy(r, c)), -r.shift)
	return c, r.nanoseconds(units)
}

// nanoseconds converts a bound, rounding up since every total is whole.
func (r *relaxation) nanoseconds(units int64) int64 {
	switch {
	case units > r.units(r.worst):
		return r.worst + 1
	case r.shift < 0:
		return max(0, units) << -r.shift
	}
	return (units + 1<<r.shift - 1) >> r.shift
}

// anchor is a site that is always on the given device.
func (r *relaxation) anchor(device int) int { return r.sites + device }

func (r *relaxation) vertex(site, wing int) int { return site*len(r.wings) + wing }

func (r *relaxation) fix(site, wing int, on bool) {
	side := mincut.Out
	if on == (wing == 0) {
		side = mincut.In
	}
	r.graph.Fix(r.vertex(site, wing), side)
}

// charge adds a cost for a vertex being on its wing.
func (r *relaxation) charge(wing, vertex int, cost int64) {
	if wing == 1 {
		r.constant, cost = r.constant+cost, -cost
	}
	r.graph.Charge(vertex, cost)
}

// split adds one cost for only the first vertex being on the wing, and one for only the second.
func (r *relaxation) split(wing, first, second int, onlyFirst, onlySecond int64) {
	if wing == 1 {
		onlyFirst, onlySecond = onlySecond, onlyFirst
	}
	r.graph.Edge(first, second, onlyFirst, onlySecond)
}

func (r *relaxation) addSite(site int) {
	onHost := r.units(r.cost[r.slot(site, host)])
	r.constant += onHost
	open := 0
	for wing, devices := range r.wings {
		pick, least := none, onHost
		for _, device := range devices {
			if !r.allowed[r.slot(site, device)] {
				continue
			}
			if cost := r.siteCost(site, device); pick == none || cost < least {
				pick, least = device, cost
			}
		}
		r.pick[r.vertex(site, wing)] = pick
		r.charge(wing, r.vertex(site, wing), least-onHost)
		if pick == none {
			r.fix(site, wing, false)
		} else {
			open++
		}
	}
	var neither int64
	if !r.allowed[r.slot(site, host)] {
		neither = mincut.Infinite
		for wing := range r.wings {
			if open == 1 && r.pick[r.vertex(site, wing)] != none {
				r.fix(site, wing, true)
			}
		}
	}
	if len(r.wings) == 2 {
		r.graph.Edge(r.vertex(site, 0), r.vertex(site, 1), mincut.Infinite, neither)
	}
}

// siteCost is the priced cost of a site on an accelerator, with the values that come from the host for it alone.
func (r *relaxation) siteCost(site, device int) int64 {
	slot := r.slot(site, device)
	cost := r.units(r.cost[slot])
	if site >= r.nodes {
		return cost + rent(r.tariff.resident[device], r.stateBytes(site)) + r.tariff.fees[r.slot(r.inputs.at(site)[0], device)]
	}
	cost += r.tariff.bridging[slot]
	if price := r.tariff.running[slot]; price > 0 {
		cost += rent(price, r.footprint[slot])
	}
	for _, id := range r.inputs.at(site) {
		if r.private(id) {
			fetch, _ := r.fetch(id, device, r.tariff.running[slot])
			cost += fetch
		}
	}
	return cost
}

// private reports whether a value starts on the host and has one reader.
func (m *model) private(id int) bool { return m.values[id].start == host && len(m.readers.at(id)) == 1 }

// fetch is the priced cost of bringing a value from the host, and whether streaming it is the cheaper way.
func (r *relaxation) fetch(id, device int, runningPrice float64) (cost int64, streamed bool) {
	v := &r.values[id]
	if v.end == device {
		return 0, false // that copy is made in any case
	}
	cost = r.units(r.copyCost(v, host, device, false))
	if v.constant {
		cost += rent(r.tariff.resident[device], v.bytes) + r.tariff.fees[r.slot(id, device)]
	}
	if v.streamable && (!r.private(id) || r.streamedHeight(id, device) < r.heightCap[device]) {
		if streaming := r.units(r.copyCost(v, host, device, true)) + rent(runningPrice, v.bytes); streaming < cost {
			return streaming, true
		}
	}
	return cost, false
}

// fetchShared is fetch for a value with several readers, to the cheapest device of a wing.
func (r *relaxation) fetchShared(id, wing int) (cost int64, device int, streamed bool) {
	device = none
	for _, candidate := range r.wings[wing] {
		if price, streams := r.fetch(id, candidate, 0); device == none || price < cost {
			cost, device, streamed = price, candidate, streams
		}
	}
	return cost, device, streamed
}

func (r *relaxation) addValue(id int) {
	v, readers := &r.values[id], r.readers.at(id)
	if v.start == host {
		if v.end > host {
			r.constant += r.units(r.copyCost(v, host, v.end, false))
		}
		for wing := 0; wing < len(r.wings) && len(readers) > 1; wing++ {
			cost, _, _ := r.fetchShared(id, wing)
			r.addCrossing(wing, r.anchor(host), readers, cost, 0)
		}
		return
	}
	source := v.maker
	if source == none {
		source = r.anchor(v.start)
	}
	if v.end != none {
		readers = append(readers[:len(readers):len(readers)], r.anchor(v.end))
	}
	for wing := range r.wings {
		f := r.fares[v.sizeClass*len(r.wings)+wing]
		enter, leave := r.units(f.enter*r.problem.Runs), r.units(f.leave*r.problem.Runs)
		if len(readers) == 1 {
			r.split(wing, r.vertex(source, wing), r.vertex(readers[0], wing), leave, enter)
		} else if len(readers) > 1 {
			r.addCrossing(wing, source, readers, enter, 0)
			r.addCrossing(wing, source, readers, 0, leave)
		}
	}
}

// addCrossing charges once for entering a wing, or once for leaving it, however many readers are across.
func (r *relaxation) addCrossing(wing, source int, readers []int, enter, leave int64) {
	helper := r.graph.Vertex(1)
	r.split(wing, r.vertex(source, wing), helper, leave, enter)
	for _, reader := range readers {
		r.split(wing, helper, r.vertex(reader, wing), leave, enter)
	}
}

// addRegions charges the priced paths for each step into a wing, or back to the host.
func (r *relaxation) addRegions() {
	for wing := range r.wings {
		enter, leave := r.tariff.tolls[wing], r.tariff.tolls[len(r.wings)]
		edge := 0
		for node := range r.nodes {
			vertex := r.vertex(node, wing)
			r.charge(wing, vertex, enter.start[node]-leave.start[node])
			r.constant += leave.start[node]
			for _, maker := range r.before.at(node) {
				r.split(wing, r.vertex(maker, wing), vertex, leave.edge[edge], enter.edge[edge])
				edge++
			}
		}
	}
}

func (r *relaxation) readColumn() *column {
	c := &column{choice: choice{device: make([]int, r.sites)}, resident: make([]int64, r.devices)}
	for site := range r.sites {
		for wing := range r.wings {
			if vertex := r.vertex(site, wing); r.graph.Holds(vertex) == (wing == 0) {
				c.device[site] = r.pick[vertex]
			}
		}
		if site >= r.nodes {
			c.resident[c.device[site]] += r.stateBytes(site)
		}
	}
	for id := range r.values {
		if r.values[id].constant {
			r.bookConstant(c, id)
		}
	}
	return c
}

// bookConstant records where a constant stays or streams, just as it was priced.
func (r *relaxation) bookConstant(c *column, id int) {
	var booked [2]bool
	for _, reader := range r.readers.at(id) {
		device := c.device[reader]
		if device == host || booked[r.wing[device]] {
			continue
		}
		booked[r.wing[device]] = true
		var streamed bool
		if r.private(id) {
			_, streamed = r.fetch(id, device, r.tariff.running[r.slot(reader, device)])
		} else {
			_, device, streamed = r.fetchShared(id, r.wing[device])
		}
		switch {
		case streamed:
			if c.streamed == nil {
				c.streamed = make([]bool, len(r.values)*r.devices)
			}
			c.streamed[r.slot(id, device)] = true
		case r.values[id].end != device:
			c.resident[device] += r.values[id].bytes
		}
	}
}
