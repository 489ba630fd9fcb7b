package placement

import (
	"math"
	"slices"
)

// A rule is a fact about every legal plan, which the relaxation obeys only through a price.
//
// A path rule: each time a path of dependent nodes enters a wing, a new region starts there. So a plan pays at least the
// region cost for each entry along any path, and hence along any weighted mean of paths.
//
// A memory rule: what stays on a device, and what one node touches while it runs there, fit together. Charging rent for
// those bytes and refunding it for the whole limit can only lower the cost of a plan that fits.
//
// Neither depends on the order, so the bound holds for all orders.
type rule struct {
	// A path rule has a zone: a wing, or the host as number len(wings).
	zone  int
	nodes []int
	edges []int // between the nodes, numbered as in model.before

	// A memory rule has no nodes.
	device int
	node   int // or none
}

func (u *rule) isPath() bool { return u.nodes != nil }

func (u *rule) equal(other *rule) bool {
	return u.zone == other.zone && u.device == other.device && u.node == other.node && slices.Equal(u.nodes, other.nodes)
}

// priceCeiling caps the rent for all bytes of a problem, as a multiple of the dearest plan, so that sums fit.
const priceCeiling = 64

// prices are the weights of some rules, spread over the nodes and edges that they concern. All are in units.
type prices struct {
	rules    []*rule
	weights  []float64 // for a path the toll of one entry, and for memory the rent of one byte
	tolls    []tolls   // by zone
	resident []float64 // by device
	running  []float64 // by slot
	refund   int64
}

// tolls are paid for starting in a zone at a node, or entering it along an edge.
type tolls struct{ start, edge []int64 }

func (r *relaxation) newPrices() *prices {
	p := &prices{resident: make([]float64, r.devices), running: make([]float64, r.nodes*r.devices)}
	for range len(r.wings) + 1 {
		p.tolls = append(p.tolls, tolls{make([]int64, r.nodes), make([]int64, len(r.before.items))})
	}
	return p
}

// set replaces the prices. The weight of a path is its share of the region cost; that of a memory rule is in
// nanoseconds a byte.
func (p *prices) set(r *relaxation, rules []*rule, weights []float64) {
	left := make([]int64, len(p.tolls)) // rounding must not lift the shares of a zone above the whole
	for zone, t := range p.tolls {
		clear(t.start)
		clear(t.edge)
		left[zone] = r.units(r.regionOf(zone))
	}
	clear(p.resident)
	clear(p.running)
	p.rules, p.weights, p.refund = p.rules[:0], p.weights[:0], 0
	for i, u := range rules {
		weight := weights[i]
		switch {
		case !(weight > 0):
			continue
		case u.isPath():
			toll := min(left[u.zone], int64(math.Round(min(weight, 1)*float64(r.units(r.regionOf(u.zone))))))
			left[u.zone] -= toll
			p.tolls[u.zone].add(u, toll)
			weight = float64(toll)
		default:
			weight = max(0, min(math.Ldexp(weight, r.shift), math.Ldexp(r.highestRent(), r.shift)-p.resident[u.device]))
			p.resident[u.device] += weight
			if u.node != none {
				p.running[r.slot(u.node, u.device)] += weight
			}
			p.refund += int64(weight*float64(r.room(u.device))*(1+roundingGuard)) + 1
		}
		p.rules, p.weights = append(p.rules, u), append(p.weights, weight)
	}
}

func (t tolls) add(path *rule, toll int64) {
	t.start[path.nodes[0]] += toll
	for _, edge := range path.edges {
		t.edge[edge] += toll
	}
}

// roundingGuard exceeds the relative error of summing and multiplying prices, so rents round down and refunds up.
const roundingGuard = 1e-13

func rent(price float64, bytes int64) int64 {
	return int64(price * float64(bytes) * (1 - roundingGuard))
}

// highestRent is the ceiling in nanoseconds a byte.
func (m *model) highestRent() float64 {
	return priceCeiling * float64(m.worst+1) / float64(m.allBytes+1)
}

// paidBy is what a column pays in prices, less refunds.
func (p *prices) paidBy(r *relaxation, c *column) int64 {
	paid := -p.refund
	for i, u := range p.rules {
		if u.isPath() {
			paid += int64(p.weights[i]) * r.usage(u, c)
		} else {
			paid += rent(p.weights[i], r.usage(u, c))
		}
	}
	return paid
}

// usage counts a column's entries along a path, or its bytes under a memory rule.
func (r *relaxation) usage(u *rule, c *column) int64 {
	if !u.isPath() {
		return c.resident[u.device] + r.runningBytes(c, u.node, u.device)
	}
	var entries int64
	inside := false
	for _, node := range u.nodes {
		was := inside
		if inside = r.zoneOf(c.device[node]) == u.zone; inside && !was {
			entries++
		}
	}
	return entries
}

func (r *relaxation) runningBytes(c *column, node, device int) int64 {
	if node == none || c.device[node] != device {
		return 0
	}
	bytes := r.footprint(node, device)
	for _, id := range r.inputs.at(node) {
		if c.streams(r.slot(id, device)) && r.private(id) {
			bytes += r.values[id].bytes
		}
	}
	return bytes
}

func (r *relaxation) zoneOf(device int) int {
	if device == host {
		return len(r.wings)
	}
	return r.wing[device]
}

// regionOf is the least cost of a region in a zone. Between two wings, entering the host is not an edge of a cut,
// so its regions go uncounted.
func (r *relaxation) regionOf(zone int) int64 {
	if zone == len(r.wings) {
		if len(r.wings) == 1 {
			return r.region[host]
		}
		return 0
	}
	var least int64 = unlimited
	for _, device := range r.wings[zone] {
		least = min(least, r.region[device])
	}
	return least
}

// room is the memory of a device that the plan decides about.
func (m *model) room(device int) int64 { return min(m.limit[device]-m.settled[device], m.allBytes) }

// footprint is what a node needs on a device while it runs, beyond anything that might stay there.
func (m *model) footprint(node, device int) int64 {
	bytes := m.workspace[m.slot(node, device)]
	for _, ids := range m.touched(node) {
		for _, id := range ids {
			if v := &m.values[id]; !v.constant && v.carrier == none && !v.settledOn(device) {
				bytes += v.bytes
			}
		}
	}
	return bytes
}

func (m *model) stateBytes(site int) int64 {
	return m.values[m.inputs.at(site)[0]].bytes + m.values[m.outputs.at(site)[0]].bytes
}

// A mix is a weighted mean of columns: a fractional plan.
type mix struct {
	columns []*column
	weights []float64
}

func (x mix) usage(r *relaxation, u *rule) float64 {
	var mean float64
	for i, c := range x.columns {
		mean += float64(x.weights[i] * float64(r.usage(u, c)))
	}
	return mean
}

// busiestPath returns the path along which a mix enters a zone most often.
func (r *relaxation) busiestPath(x mix, zone int) *rule {
	width := len(x.columns)
	inside := make([]float32, r.nodes*width) // by node and column, the weight if the node is in the zone
	for i, c := range x.columns {
		for node, device := range c.device[:r.nodes] {
			if r.zoneOf(device) == zone {
				inside[node*width+i] = float32(x.weights[i])
			}
		}
	}
	entries := make([]float64, r.nodes)
	via := filled(r.nodes, none)
	last, edge := 0, 0
	for node := range r.nodes {
		here := inside[node*width:][:width]
		for _, weight := range here {
			entries[node] += float64(weight)
		}
		for _, maker := range r.before.at(node) {
			// Of equally busy paths the longest is hardest to dodge.
			count := entries[maker] + 1e-9
			for i, weight := range inside[maker*width:][:width] {
				count += float64(here[i] - min(here[i], weight))
			}
			if count > entries[node] {
				entries[node], via[node] = count, edge
			}
			edge++
		}
		if entries[node] > entries[last] {
			last = node
		}
	}
	path := &rule{zone: zone, nodes: []int{last}}
	for node := last; via[node] != none; {
		path.edges = append(path.edges, via[node])
		node = r.before.items[via[node]]
		path.nodes = append(path.nodes, node)
	}
	slices.Reverse(path.nodes)
	return path
}

// tightestNode returns the memory rule of a device that a mix strains most.
func (r *relaxation) tightestNode(x mix, device int) *rule {
	tightest, most := &rule{device: device, node: none}, 0.0
	for node := range r.nodes {
		var bytes float64
		for i, c := range x.columns {
			bytes += float64(x.weights[i] * float64(r.runningBytes(c, node, device)))
		}
		if bytes > most {
			tightest.node, most = node, bytes
		}
	}
	return tightest
}
