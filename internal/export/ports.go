package export

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/internal/onnxtype"
	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
)

// declare returns a ValueInfoProto for each value that enters or leaves a part. Annotations inside a model are often
// missing or stale, and a runtime enforces an input's, so they are used only where berth cannot work a type out.
func (p *Placed) declare(ctx context.Context, names []string) (map[string]rope, error) {
	values := p.values()
	g := *p.source
	g.Outputs = lo.FilterMap(names, func(name string, _ int) (ir.Port, bool) {
		return ir.Port{Name: name, Value: values[name]}, values[name] != nil
	})
	samples, grew, err := sample(ctx, &g, p.inputs)
	if err != nil {
		return nil, err
	}
	ports := map[string]rope{}
	for i, port := range g.Outputs {
		planned, declared := samples[0].Outputs[i].Value, p.declared[port.Name]
		if hasShape(declared) && (declared.number == graphInput || planned.Bounded) {
			continue
		}
		dims := lo.Times(len(planned.Shape), func(axis int) ir.Dim {
			if !grew || planned.Bounded {
				return ir.Named("")
			}
			return generalize(&g, samples, i, axis)
		})
		ports[port.Name] = valueInfo(port.Name, planned.DType, dims)
	}
	for _, name := range names {
		if ports[name] == nil && !hasShape(p.declared[name]) {
			return nil, fmt.Errorf("%s: the value %q leaves a part, but its type is unknown", p.path, name)
		} else if ports[name] == nil {
			ports[name] = rope{p.declared[name].data}
		}
	}
	return ports, nil
}

func (p *Placed) values() map[string]*ir.Value {
	values := map[string]*ir.Value{}
	for _, n := range p.source.Nodes {
		for _, v := range lo.Compact(slices.Concat(n.Inputs, n.Outputs)) {
			values[v.Name] = v
		}
	}
	for _, port := range slices.Concat(p.source.Inputs, p.source.Outputs) {
		values[port.Name] = port.Value
	}
	return values
}

// sample specializes g for the planned inputs, and then for others that are larger and smaller, as far as it accepts them.
// Unless every open dimension grew in some sample, they show nothing about what is fixed.
func sample(ctx context.Context, g *ir.Graph, planned []ir.Type) (samples []*ir.Graph, grew bool, err error) {
	first, err := specialize.Graph(g, specialize.For(g, planned))
	if err != nil {
		return nil, false, err
	}
	samples = []*ir.Graph{first}
	if lo.EveryBy(g.Inputs, func(p ir.Port) bool { return p.Value.Known() }) {
		return samples, true, nil
	}
	for i, resize := range []func(size, nth int) int{
		func(size, nth int) int { return (nth+2)*max(size, 1) + 1 }, // tells the dimensions apart
		func(size, _ int) int { return 2 * max(size, 1) },           // keeps them equal and divisible
		func(size, _ int) int { return (size + 1) / 2 },
		func(int, int) int { return 1 },
	} {
		if other, err := specialize.Graph(g, specialize.For(g, resized(g, planned, resize))); err == nil {
			samples, grew = append(samples, other), grew || i < 2
		}
	}
	return samples, grew, ctx.Err()
}

// resized changes the open dimensions of the inputs. Those without a name change alike.
func resized(g *ir.Graph, planned []ir.Type, resize func(size, nth int) int) []ir.Type {
	var names []string
	sizes, least := map[string]int{}, make([]ir.Type, len(planned))
	for i, port := range g.Inputs {
		least[i] = ir.Type{DType: planned[i].DType, Shape: slices.Clone(planned[i].Shape)}
		for axis, size := range planned[i].Shape {
			switch dim := lo.NthOr(port.Signature.Dims, axis, ir.Named("")); {
			case dim.Size >= 0:
			case dim.Name == "":
				least[i].Shape[axis] = resize(size, 0)
			default:
				names, sizes[dim.Name], least[i].Shape[axis] = append(names, dim.Name), size, 0
			}
		}
	}
	names = lo.Uniq(names)
	free := map[string]int{}
	for nth, name := range names {
		// Binding the others leaves this one unbound, unless it follows from them as "past + 1" does.
		_, unbound, _ := specialize.Bind(g, lo.OmitByKeys(sizes, []string{name}), nil)
		if unbound != nil && len(unbound.Dims) > 0 {
			free[name] = resize(sizes[name], nth)
		}
	}
	types, _ := specialize.Binding{Inputs: least}.Grow(g, free) // without them, specializing fails
	return types
}

// generalize returns an axis of an output as fixed if it is the same in every sample, and else
// under the name of the one dimension that it always equals.
func generalize(g *ir.Graph, samples []*ir.Graph, output, axis int) ir.Dim {
	planned := samples[0].Outputs[output].Value.Shape
	always := func(size func(sample *ir.Graph) int) bool {
		return lo.EveryBy(samples, func(sample *ir.Graph) bool {
			shape := sample.Outputs[output].Value.Shape
			return len(shape) == len(planned) && shape[axis] == size(sample)
		})
	}
	if always(func(*ir.Graph) int { return planned[axis] }) {
		return ir.Fixed(planned[axis])
	}
	var names []string
	for i, port := range g.Inputs {
		for j, dim := range port.Signature.Dims {
			if always(func(sample *ir.Graph) int { return sample.Inputs[i].Value.Shape[j] }) {
				names = append(names, dim.Name)
			}
		}
	}
	if names = lo.Uniq(names); len(names) != 1 {
		return ir.Named("")
	}
	return ir.Named(names[0])
}

// The fields of TypeProto and the messages inside it.
const typeTensor, typeElement, typeShape, shapeDim, dimSize, dimName = 1, 1, 2, 1, 1, 2

func hasShape(valueInfo field) bool {
	tensor := parse(parse(parse(valueInfo.data).last(valueType).data).last(typeTensor).data)
	return tensor.last(typeShape).number != 0
}

func valueInfo(name string, dtype ir.DType, dims []ir.Dim) rope {
	shape := lo.Map(dims, func(dim ir.Dim, _ int) rope {
		switch {
		case dim.Size >= 0:
			return nested(shapeDim, integer(dimSize, dim.Size))
		case dim.Name != "":
			return nested(shapeDim, text(dimName, dim.Name))
		}
		return nested(shapeDim)
	})
	tensor := nested(typeTensor, integer(typeElement, onnxtype.Code(dtype)), nested(typeShape, shape...))
	return append(text(valueName, name), nested(valueType, tensor)...)
}
