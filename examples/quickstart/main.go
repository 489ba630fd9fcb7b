// Quickstart builds a small detector, plans and runs it on this machine, and shows its plan for an H100.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"

	"gorgonia.org/tensor"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/frontends/builder"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
	"github.com/berth/berth/passes"
)

const side = 256 // of the image, in pixels

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	random := rand.New(rand.NewPCG(1, 2))
	model, err := detector(random)
	if err != nil {
		return err
	}

	executable, err := passes.Compile(ctx, model, passes.Options{})
	if err != nil {
		return err
	}
	results, err := executable.Run(ctx, map[string]*tensor.Dense{"image": noise(random, 1, 1, 3, side, side)})
	if err == nil {
		fmt.Fprintf(out, "Ran on this machine, starting on %s: %d cells are above the threshold.\n\n",
			executable.Schedule().Regions[0].Device, results["scores"].Shape()[0])
	}
	if err := errors.Join(err, executable.Close()); err != nil {
		return err
	}

	// Planning for a machine needs no such hardware.
	h100, err := costmodel.Preset("h100")
	if err != nil {
		return err
	}
	unit := passes.NewUnit(model, passes.Options{Machine: h100})
	if err := passes.Run(ctx, unit, passes.Fuse, passes.Allocate); err != nil {
		return err
	}
	return unit.Describe(out)
}

// detector scores the cells of an image, and keeps those above a threshold. How many that is depends on the image.
func detector(random *rand.Rand) (*ir.Graph, error) {
	b := builder.New("detector")
	conv := func(name string, x *ir.Value, channels, filters, stride int) *ir.Value {
		weights := b.Const(name+".weights", noise(random, math.Sqrt(6/float64(9*channels)), filters, channels, 3, 3))
		return b.Node(name, op.Conv{Strides: []int{stride, stride}, Pads: []int{1, 1, 1, 1}}, 1, x, weights).Outputs[0]
	}
	x := b.Input("image", ir.Float32, ir.Fixed(1), ir.Fixed(3), ir.Fixed(side), ir.Fixed(side))
	channels := 3
	for stage, filters := range []int{64, 128, 256} {
		x = b.Apply(op.Relu, conv(fmt.Sprint("down", stage), x, channels, filters, 2))
		x = b.Apply(op.Relu, b.Apply(op.Add, x, conv(fmt.Sprint("block", stage), x, filters, filters, 1)))
		channels = filters
	}
	scores := b.Node("scores", op.Sigmoid, 1, conv("head", x, channels, 1, 1)).Outputs[0]
	above := b.Node("above", op.Greater{}, 1, scores, b.Const("threshold", tensor.New(tensor.FromScalar(float32(0.9))))).Outputs[0]
	cells := b.Apply(op.Transpose{}, b.Node("select", op.NonZero{}, 1, above).Outputs[0])
	b.Output("cells", cells)
	b.Output("scores", b.Apply(op.GatherND{}, scores, cells))
	return b.Build()
}

// noise returns uniform random numbers between −limit and limit.
func noise(random *rand.Rand, limit float64, shape ...int) *tensor.Dense {
	values := make([]float32, ir.Shape(shape).Len())
	for i := range values {
		values[i] = float32(limit * (2*random.Float64() - 1))
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values))
}
