package ref

import (
	"fmt"

	"github.com/samber/lo"

	"github.com/berth/berth/ir"
)

// Load returns the contents of c, which the caller must not change. Stored data and views of it are not copied.
func Load(c *ir.Constant) (*ir.Tensor, error) {
	if c.Recipe == nil {
		return &ir.Tensor{Type: c.Type, Data: c.Data}, nil
	}
	order, readers := ingredients(c)
	made := make(map[*ir.Constant]*ir.Tensor, len(order))
	for _, next := range order {
		if next.Recipe == nil {
			made[next] = &ir.Tensor{Type: next.Type, Data: next.Data}
			continue
		}
		in := make([]*ir.Tensor, len(next.Recipe.Inputs))
		for i, input := range next.Recipe.Inputs {
			in[i] = made[input]
			if readers[input]--; readers[input] == 0 {
				delete(made, input)
			}
		}
		t, err := derive(next, in)
		if err != nil {
			return nil, fmt.Errorf("making the %v constant by %s: %w", next.Type, next.Recipe.Op.Name(), err)
		}
		made[next] = t
	}
	return made[c], nil
}

// LoadWork returns what [Load] would compute.
func LoadWork(c *ir.Constant) (total ir.Work) {
	if c.Recipe == nil {
		return total
	}
	order, _ := ingredients(c)
	for _, next := range order {
		if r := next.Recipe; r != nil {
			in := lo.Map(r.Inputs, func(input *ir.Constant, _ int) ir.Type { return input.Type })
			if out, err := ir.Infer(r.Op, in); err == nil { // Load reports the error
				total.Add(r.Op.Work(in, out))
			}
		}
	}
	return total
}

// ingredients lists root and all that it is made from, each once and after its inputs, and counts their readers.
// It keeps its own stack, since a chain of recipes can be as long as a graph.
func ingredients(root *ir.Constant) (order []*ir.Constant, readers map[*ir.Constant]int) {
	type visit struct {
		constant *ir.Constant
		next     int
	}
	readers = map[*ir.Constant]int{}
	for stack := []visit{{root, 0}}; len(stack) > 0; {
		top := &stack[len(stack)-1]
		recipe := top.constant.Recipe
		if recipe == nil || top.next == len(recipe.Inputs) {
			order, stack = append(order, top.constant), stack[:len(stack)-1]
			continue
		}
		input := recipe.Inputs[top.next]
		top.next++
		if readers[input]++; readers[input] == 1 {
			stack = append(stack, visit{input, 0})
		}
	}
	return order, readers
}

func derive(c *ir.Constant, in []*ir.Tensor) (*ir.Tensor, error) {
	if _, view := c.Recipe.Op.(ir.View); view && len(in) == 1 {
		t := &ir.Tensor{Type: c.Type, Data: in[0].Data}
		return t, t.Check()
	}
	out, err := Apply(c.Recipe.Op, in)
	if err != nil {
		return nil, err
	}
	if i := c.Recipe.Output; i < 0 || i >= len(out) || !out[i].Equal(c.Type) {
		return nil, fmt.Errorf("it is not output %d of %v", i, types(out))
	}
	return out[c.Recipe.Output], nil
}
