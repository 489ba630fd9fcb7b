package placement

import (
	"fmt"
	"slices"
)

// addNodes joins the nodes to their values and numbers them in dependency order.
func (m *model) addNodes() (err error) {
	given := m.problem.Nodes
	if m.siteIndex, err = indexNames("nodes", m.nodes, func(i int) string { return given[i].Name }); err != nil {
		return err
	}
	var inputs, outputs lists
	for node := range given {
		if err := m.connect(node, &inputs, &outputs); err != nil {
			return fmt.Errorf("node %q: %w", given[node].Name, err)
		}
	}
	if m.nodeOf, err = m.sortNodes(&inputs); err != nil {
		return err
	}
	var makers []int
	for site, node := range m.nodeOf {
		if site != node {
			m.siteIndex[given[node].Name] = site
		}
		m.inputs.add(inputs.at(node)...)
		m.outputs.add(outputs.at(node)...)
		for _, output := range outputs.at(node) {
			m.values[output].maker = site
		}
		makers = makers[:0]
		for _, input := range inputs.at(node) {
			if maker := m.values[input].maker; maker != none {
				makers = append(makers, maker)
			}
		}
		slices.Sort(makers)
		m.before.add(slices.Compact(makers)...)
	}
	m.after = m.before.invert(m.nodes)
	return nil
}

// connect looks up the values of one node, and marks it as the maker of its outputs.
func (m *model) connect(node int, inputs, outputs *lists) error {
	var buffer [8]int
	found := buffer[:0]
	for _, name := range m.problem.Nodes[node].Inputs {
		input, known := m.valueIndex[name]
		if !known {
			return fmt.Errorf("inputs: unknown value %q", name)
		}
		found = append(found, input)
	}
	slices.Sort(found)
	inputs.add(slices.Compact(found)...)

	found = found[:0]
	for _, name := range m.problem.Nodes[node].Outputs {
		output, known := m.valueIndex[name]
		if !known {
			return fmt.Errorf("outputs: unknown value %q", name)
		}
		v := &m.values[output]
		switch {
		case v.maker != none:
			return fmt.Errorf("value %q is made twice, also by node %q", name, m.problem.Nodes[v.maker].Name)
		case v.constant:
			return fmt.Errorf("output %q is a constant, which no node makes", name)
		case m.problem.Values[output].StartsOn != "":
			return fmt.Errorf("output %q has starts_on, which is for inputs", name)
		}
		v.maker, v.start = node, none
		found = append(found, output)
	}
	outputs.add(found...)
	return nil
}

// sortNodes orders the nodes depth first, so that an order that is already legal is kept as it is.
func (m *model) sortNodes(inputs *lists) ([]int, error) {
	const unseen, open, done = 0, 1, 2
	order := make([]int, 0, m.nodes)
	status := make([]uint8, m.nodes)
	visited := make([]int, m.nodes) // how many of each node's inputs
	var stack []int
	for root := range m.nodes {
		if status[root] == unseen {
			stack = append(stack, root)
		}
		for len(stack) > 0 {
			node := stack[len(stack)-1]
			status[node] = open
			if visited[node] == len(inputs.at(node)) {
				status[node], stack, order = done, stack[:len(stack)-1], append(order, node)
				continue
			}
			maker := m.values[inputs.at(node)[visited[node]]].maker
			visited[node]++
			switch {
			case maker == none:
			case status[maker] == open:
				return nil, m.cycleError(stack[slices.Index(stack, maker):])
			case status[maker] == unseen:
				stack = append(stack, maker)
			}
		}
	}
	return order, nil
}

// cycleError names a cycle in which each node reads from the next.
func (m *model) cycleError(cycle []int) error {
	names := make([]string, len(cycle))
	for i, node := range cycle {
		names[i] = m.problem.Nodes[node].Name
	}
	slices.Reverse(names[1:])
	return &CycleError{Nodes: names}
}
