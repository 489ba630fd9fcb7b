package op_test

import (
	"context"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/berth/berth/frontends/builder"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
	"github.com/berth/berth/passes"
)

// Hypot is a composite of one's own. It needs no shape rule, counts or kernel.
type Hypot struct{}

func (Hypot) Name() string { return "Hypot" }

func (Hypot) Expand(x op.Expander, in []*ir.Value) []*ir.Value {
	return x.ApplyAll(op.Sqrt, x.Apply(op.Add, x.Apply(op.Mul, in[0], in[0]), x.Apply(op.Mul, in[1], in[1])))
}

func Example() {
	b := builder.New("lengths")
	points := b.Input("points", ir.Float32, ir.Named("count"), ir.Fixed(2))
	b.Output("lengths", b.Apply(Hypot{}, b.Node("halves", op.Split{Axis: -1}, 2, points).Outputs...))
	graph, err := b.Build()
	if err != nil {
		panic(err)
	}
	executable, err := passes.Compile(context.Background(), graph, passes.Options{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = executable.Close() }()
	out, err := executable.Run(context.Background(), map[string]*tensor.Dense{
		"points": tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{3, 4, 5, 12})),
	})
	fmt.Println(out["lengths"].Data(), err)
	// Output: [5 13] <nil>
}
