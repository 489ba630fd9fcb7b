package berth_test

import (
	"context"
	"fmt"
	"log"

	"gorgonia.org/tensor"

	"github.com/berth/berth/frontends/text"
	"github.com/berth/berth/passes"
)

// A model is loaded, compiled for this machine, and run. For an ONNX file, use onnx.Load.
func Example() {
	graph, err := text.Load("examples/ranker.berth")
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	executable, err := passes.Compile(ctx, graph, passes.Options{})
	if err != nil {
		log.Fatal(err)
	}
	out, err := executable.Run(ctx, map[string]*tensor.Dense{"items": tensor.New(tensor.WithBacking([]int64{7, 8, 9}))})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(out["scores"].Shape(), executable.Close())
	// Output: (3, 1) <nil>
}
