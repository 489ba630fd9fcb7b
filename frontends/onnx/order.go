package onnx

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
)

// captured returns the outer values that a node's graphs use, each once.
func (n *nodeProto) captured() []string {
	var names []string
	for _, a := range n.attributes {
		if a.graph != nil {
			names = append(names, a.graph.captured...)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return lo.Uniq(names)
}

// freeNames returns the values that g uses but does not define.
func (g *graphProto) freeNames() []string {
	defined := lo.Keyify(g.inputs)
	var used []string
	for _, n := range g.nodes {
		used = append(append(used, n.inputs...), n.captured()...)
		for _, name := range n.outputs {
			defined[name] = struct{}{}
		}
	}
	return slices.DeleteFunc(lo.Uniq(append(used, g.outputs...)), func(name string) bool {
		return name == "" || lo.HasKey(defined, name) || lo.HasKey(g.initializers, name)
	})
}

// order returns the positions of g's nodes with each after those that it needs. ONNX requires that
// of a file, whose order is then kept, but tools that edit graphs do not always see to it.
func (g *graphProto) order() ([]int, error) {
	producers := make(map[string]int, len(g.nodes))
	for i, n := range g.nodes {
		for _, name := range n.outputs {
			if lo.HasKey(producers, name) && name != "" {
				return nil, fmt.Errorf("two nodes make the value %q", name)
			}
			producers[name] = i
		}
	}
	delete(producers, "")
	const open, done = 1, 2
	state, order := make([]uint8, len(g.nodes)), make([]int, 0, len(g.nodes))
	var stack []int
	for root := range g.nodes {
		for stack = append(stack, root); len(stack) > 0; {
			top := stack[len(stack)-1]
			if state[top] != 0 {
				if state[top] == open {
					state[top], order = done, append(order, top)
				}
				stack = stack[:len(stack)-1]
				continue
			}
			state[top] = open
			for _, name := range append(g.nodes[top].captured(), g.nodes[top].inputs...) {
				if producer, made := producers[name]; made && state[producer] == open {
					return nil, fmt.Errorf("the value %q depends on itself", name)
				} else if made && state[producer] == 0 {
					stack = append(stack, producer)
				}
			}
		}
	}
	return order, nil
}
