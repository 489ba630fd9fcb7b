package onnx_test

import (
	"context"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/berth/berth/frontends/onnx"
	"github.com/berth/berth/passes"
)

func Example() {
	graph, err := onnx.Load("testdata/dense.onnx") // y = relu(x · [1, -1]ᵀ)
	if err != nil {
		panic(err)
	}
	fmt.Println(graph.Inputs[0].Name, graph.Inputs[0].Signature)

	executable, err := passes.Compile(context.Background(), graph, passes.Options{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = executable.Close() }()
	x := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{5, 3, 3, 5}))
	out, err := executable.Run(context.Background(), map[string]*tensor.Dense{"x": x})
	fmt.Println(out["y"].Data(), err)
	// Output:
	// x float32[batch,2]
	// [2 0] <nil>
}
