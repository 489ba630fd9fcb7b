package cuda_test

import (
	"fmt"
	"log"

	"github.com/berth/berth/exec/cuda"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// A provider says what it can run without a GPU. To run with other options than the default, put it in
// passes.Options.Providers.
func ExampleNew() {
	provider := cuda.New(cuda.Options{TF32: true})
	for _, dtype := range []ir.DType{ir.Float16, ir.Float64} {
		var g ir.Graph
		x := g.NewValue("x", ir.Type{DType: dtype, Shape: ir.Shape{8, 8}})
		square, err := g.NewTyped("square", core.MatMul{}, x, x)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(dtype, provider.Check(square))
	}
	// Output:
	// float16 <nil>
	// float64 no kernel for float64 MatMul
}
