// Pass adds an op and a pass of its own to the pipeline: products with pruned weights skip their zeros.
// berth verifies what the pass leaves, and prices, places and runs the new op like any other.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"gorgonia.org/tensor"

	"github.com/berth/berth/frontends/builder"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
	"github.com/berth/berth/passes"
)

const width = 256

func main() {
	standard := passes.Pipeline()
	extended := slices.Insert(passes.Pipeline(), slices.Index(standard, passes.Fuse), Sparsify)
	for _, pipeline := range [][]*passes.Pass{standard, extended} {
		if err := run(context.Background(), pipeline); err != nil {
			log.Fatal(err)
		}
	}
}

func run(ctx context.Context, pipeline []*passes.Pass) (err error) {
	b := builder.New("pruned")
	x := b.Input("x", ir.Float32, ir.Named("batch"), ir.Fixed(width))
	pruned := b.Const("pruned", matrix(width, width, func(row, column int) int { return max(1-(row+column)%128, 0) }))
	dense := b.Const("dense", matrix(width, 2, func(row, column int) int { return 1 + row%3*column }))
	b.Output("y", b.Apply(op.MatMul{}, b.Apply(op.MatMul{}, x, pruned), dense))
	model, err := b.Build()
	if err != nil {
		return err
	}

	unit := passes.NewUnit(model, passes.Options{Dims: map[string]int{"batch": 1}})
	if err := passes.Run(ctx, unit, pipeline...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unit.Executable.Close()) }()
	for _, n := range unit.Graph.Nodes {
		fmt.Printf("%s: %d multiply-adds\n", n.Op.Name(), n.Work.Total(ir.FMA))
	}

	// This is another batch size, for which the executable runs the passes again, Sparsify included.
	out, err := unit.Executable.Run(ctx, map[string]*tensor.Dense{"x": matrix(2, width, func(row, column int) int { return row + column%5 })})
	if err == nil {
		fmt.Println("y =", out["y"].Float32s())
	}
	return err
}

func matrix(rows, columns int, at func(row, column int) int) *tensor.Dense {
	values := make([]float32, rows*columns)
	for i := range values {
		values[i] = float32(at(i/columns, i%columns))
	}
	return tensor.New(tensor.WithShape(rows, columns), tensor.WithBacking(values))
}
