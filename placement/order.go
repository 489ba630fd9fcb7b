package placement

import "slices"

// The greedy orders of schedule.go break ties by a reference order. The caller's own is usually good, but one that runs
// parallel branches abreast keeps all their values alive at once, so under a memory limit it has a rival.

// dependencyOrder is the order in which the sites are numbered.
func (m *model) dependencyOrder() []int {
	order := make([]int, m.nodes)
	for i := range order {
		order[i] = i
	}
	return order
}

// referenceOrder is the order that would need less memory with every node on one device.
func (m *model) referenceOrder() []int {
	given := m.dependencyOrder()
	device := slices.IndexFunc(m.limit, func(limit int64) bool { return limit != unlimited })
	if device == none {
		return given
	}
	together := choice{filled(m.sites, device), m.streamEverything()}
	if lean := m.leanOrder(); m.peak(together, lean, device) < m.peak(together, given, device) {
		return lean
	}
	return given
}

// leanOrder runs a node only when a result calls for it, so that one branch ends before the next begins.
// The exception is a node that nothing reads, which runs as soon as it can and so lets go of its inputs.
func (m *model) leanOrder() []int {
	order := make([]int, 0, m.nodes)
	done := make([]bool, m.nodes)
	visited := make([]int, m.nodes) // how many of each node's makers
	made := make([]int, m.nodes)    // and how many of them have run
	var stack []int
	for root := m.nodes - 1; root >= 0; root-- {
		for stack = append(stack, root); len(stack) > 0; {
			node := stack[len(stack)-1]
			if makers := m.before.at(node); !done[node] && visited[node] < len(makers) {
				stack = append(stack, makers[visited[node]])
				visited[node]++
				continue
			}
			if stack = stack[:len(stack)-1]; done[node] {
				continue
			}
			done[node], order = true, append(order, node)
			for _, reader := range m.after.at(node) {
				if made[reader]++; made[reader] == len(m.before.at(reader)) && len(m.after.at(reader)) == 0 {
					done[reader], order = true, append(order, reader)
				}
			}
		}
	}
	return order
}
