package placement

import "slices"

// A rule is a fact about every legal plan, which the relaxation obeys only through a price.
// No rule depends on the order of the nodes, so the bound holds for all orders.
//
// A path rule: each time a path of dependent nodes enters a zone, a new region starts there. So a plan pays at least
// the region cost for each entry along any path, and hence along any weighted mean of paths.
//
// A memory rule: what stays on a device, what one node touches while it runs there, and what must wait there meanwhile
// all fit together; and so does the mean over any set of nodes. Charging rent for those bytes and refunding it for the
// whole limit can only lower the cost of a plan that fits.
//
// A quota holds only in the branch that it defines: at most, or at least, so many of some values stay on a device.
type rule struct {
	kind   ruleKind
	zone   int   // of a path: a wing, or the host as number len(wings)
	device int   // of the others
	nodes  []int // a memory rule without any counts on the branch's least height instead

	edges       []int    // of a path, numbered as in model.before
	bridges     []bridge // of a memory rule with one node
	values      []int    // of a quota: a family
	sign, quota int64    // of a quota: sign × the count is at most quota
}

type ruleKind int

const (
	pathRule ruleKind = iota
	memoryRule
	quotaRule
)

// A bridge is a value that is touched by an ancestor and by a descendant of some node, as a skip connection is. If both
// are on a device, it waits there while the node runs. It counts as bytes × (the number of them there - 1), which is
// never more than the truth, and is a sum over single nodes.
type bridge struct {
	ends  [2]int
	bytes int64
}

func (u *rule) equal(other *rule) bool {
	return u.kind == other.kind && u.zone == other.zone && u.device == other.device &&
		u.sign == other.sign && u.quota == other.quota &&
		slices.Equal(u.nodes, other.nodes) && slices.Equal(u.bridges, other.bridges) &&
		slices.Equal(u.values, other.values)
}

// length measures the work of finding a column's usage.
func (u *rule) length() int { return len(u.nodes) + len(u.bridges) + len(u.values) + 1 }

// allowance is the most usage that a memory rule or a quota lets a plan have.
func (r *relaxation) allowance(u *rule) float64 {
	if u.kind == quotaRule {
		return float64(u.quota)
	}
	bytes := float64(r.room(u.device))
	if len(u.nodes) == 0 {
		bytes = float64(max(0, r.room(u.device)-r.leastHeight[u.device]))
	}
	for _, b := range u.bridges {
		bytes += float64(b.bytes)
	}
	return bytes
}

// usage counts a column's entries along a path, its bytes under a memory rule, or its values under a quota.
func (r *relaxation) usage(u *rule, c *column) float64 {
	var sum float64
	switch u.kind {
	case pathRule:
		inside := false
		for _, node := range u.nodes {
			was := inside
			if inside = r.zoneOf(c.device[node]) == u.zone; inside && !was {
				sum++
			}
		}
	case memoryRule:
		for _, node := range u.nodes {
			sum += float64(r.runningBytes(c, node, u.device))
		}
		sum = float64(c.resident[u.device]) + sum/float64(max(1, len(u.nodes)))
		for _, b := range u.bridges {
			sum += float64(b.bytes * c.count(b.ends[:], u.device))
		}
	case quotaRule:
		for _, id := range u.values {
			if r.keeps(c.choice, id, u.device) {
				sum += float64(u.sign)
			}
		}
	}
	return sum
}

// count returns how many of some nodes are on a device.
func (c choice) count(nodes []int, device int) (count int64) {
	for _, node := range nodes {
		if c.device[node] == device {
			count++
		}
	}
	return count
}

// keeps reports whether a private constant, or the result of a carried pair, stays on a device.
func (m *model) keeps(c choice, id, device int) bool {
	return c.device[m.keeper(id)] == device && !c.streams(m.slot(id, device))
}

// keeper is the site whose device decides where such a value can stay.
func (m *model) keeper(id int) int {
	if pair := m.values[id].carrier; pair != none {
		return pair
	}
	return m.readers.at(id)[0]
}

// height is a part of what a node needs on a device while it runs: its footprint and its largest streamed constant.
func (r *relaxation) height(c *column, node, device int) int64 {
	if c.device[node] != device {
		return 0
	}
	height := r.footprint[r.slot(node, device)]
	if c.streamed == nil {
		return height
	}
	for _, id := range r.inputs.at(node) {
		if c.streamed[r.slot(id, device)] && r.private(id) {
			height = max(height, r.streamedHeight(id, device))
		}
	}
	return height
}

// streamedHeight is the least height of the reader of a private constant that is streamed.
func (r *relaxation) streamedHeight(id, device int) int64 {
	return r.footprint[r.slot(r.keeper(id), device)] + r.values[id].bytes
}

func (r *relaxation) runningBytes(c *column, node, device int) int64 {
	if c.device[node] != device {
		return 0
	}
	bytes := r.footprint[r.slot(node, device)]
	if c.streamed == nil {
		return bytes
	}
	for _, id := range r.inputs.at(node) {
		if c.streamed[r.slot(id, device)] && r.private(id) {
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

// passes reports whether a value never stays on a device for a whole run, whatever the plan.
func (v *value) passes(device int) bool {
	return !v.constant && v.carrier == none && !v.settledOn(device)
}

// footprints returns, by slot, what a node needs on a device while it runs, beyond anything that might stay there.
func (m *model) footprints() []int64 {
	footprint := slices.Clone(m.workspace)
	for node := range m.nodes {
		for _, ids := range m.touched(node) {
			for _, id := range ids {
				for device := host + 1; device < m.devices; device++ {
					if v := &m.values[id]; v.passes(device) {
						footprint[m.slot(node, device)] += v.bytes
					}
				}
			}
		}
	}
	return footprint
}

func (m *model) stateBytes(site int) int64 {
	return m.values[m.inputs.at(site)[0]].bytes + m.values[m.outputs.at(site)[0]].bytes
}
