package placement

import "slices"

// Given the devices, the order decides the number of regions and the peak memory.
//
// Staying on a device while it has a ready node never costs a region: whatever order finishes the job from an earlier
// point still does so with more nodes done. With two devices that leaves only the choice of the first, so the greedy
// order is the best. With more, or under a memory limit, a few greedy orders are tried, and sequence.go is exact.

// A tactic is one greedy way to order the nodes.
type tactic struct {
	backward bool // run each node as late as possible, not as early
	inTurn   bool // keep the reference order within each limited device, and so its peak memory
	start    int  // the device to try first
}

// arrange returns the best of the greedy orders for a choice, and the number of orders tried.
// Ties between ready nodes go by the reference order, which is any legal order.
func (m *model) arrange(c choice, reference []int) (*layout, int) {
	tactics := []tactic{{start: host}}
	if m.devices > 2 || m.region[host] > 0 {
		tactics = append(tactics, tactic{start: min(host+1, m.devices-1)}, tactic{backward: true})
	}
	cost := m.choiceCost(c)
	var best *layout
	try := func(how tactic) {
		order := m.schedule(c.device, reference, how)
		l := &layout{choice: c, order: order, total: cost + m.regionCost(c.device, order)}
		if best != nil && best.excess == 0 && l.total >= best.total {
			return
		}
		if l.excess = m.excess(c, order); l.better(best) {
			best = l
		}
	}
	for _, how := range tactics {
		try(how)
	}
	if best.excess == 0 {
		return best, len(tactics)
	}
	frugal := []tactic{{backward: true}, {inTurn: true}}
	for _, how := range frugal {
		try(how)
	}
	return best, len(tactics) + len(frugal)
}

func (m *model) schedule(devices, reference []int, how tactic) []int {
	before, after := &m.before, &m.after
	if how.backward {
		before, after = after, before
		reference = slices.Clone(reference)
		slices.Reverse(reference)
	}
	rank := make([]int, m.nodes)
	waiting := make([]int32, m.nodes)
	follower := filled(m.nodes, none) // the next node in turn on the same device
	latest := filled(m.devices, none)
	ready := make([]minHeap, m.devices) // of ranks
	for i, node := range reference {
		device := devices[node]
		rank[node], waiting[node] = i, int32(len(before.at(node)))
		if how.inTurn && m.limit[device] != unlimited && latest[device] != none {
			follower[latest[device]] = node
			waiting[node]++
		}
		if latest[device] = node; waiting[node] == 0 {
			ready[device].push(i)
		}
	}
	release := func(node int) {
		if waiting[node]--; waiting[node] == 0 {
			ready[devices[node]].push(rank[node])
		}
	}
	order := make([]int, 0, m.nodes)
	for device := how.start; len(order) < m.nodes; device = m.nextDevice(ready) {
		for len(ready[device]) > 0 {
			node := reference[ready[device].pop()]
			order = append(order, node)
			for _, next := range after.at(node) {
				release(next)
			}
			if follower[node] != none {
				release(follower[node])
			}
		}
	}
	if how.backward {
		slices.Reverse(order)
	}
	return order
}

// nextDevice picks a device whose regions are free if one has work, and else the one with the earliest ready node.
func (m *model) nextDevice(ready []minHeap) int {
	next := none
	for device, ranks := range ready {
		switch {
		case len(ranks) == 0:
		case m.region[device] == 0:
			return device
		case next == none || ranks[0] < ready[next][0]:
			next = device
		}
	}
	return next
}

// A minHeap holds integers unboxed, which container/heap would not.
type minHeap []int

func (h *minHeap) push(item int) {
	*h = append(*h, item)
	items := *h
	for i := len(items) - 1; i > 0 && items[(i-1)/2] > item; i = (i - 1) / 2 {
		items[i], items[(i-1)/2] = items[(i-1)/2], item
	}
}

func (h *minHeap) pop() int {
	items := *h
	least, last := items[0], len(items)-1
	items[0], *h = items[last], items[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && items[child+1] < items[child] {
			child++
		}
		if items[i] <= items[child] {
			break
		}
		items[i], items[child] = items[child], items[i]
	}
	return least
}
