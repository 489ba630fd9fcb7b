package cpu_test

import (
	"fmt"
	"log"

	"github.com/berth/berth/exec/cpu"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// passes.Compile uses this provider by itself. Asked directly, it says what a node would cost here.
func Example() {
	provider := cpu.New()
	found, err := provider.Detect()
	if err != nil {
		log.Fatal(err)
	}
	var g ir.Graph
	x := g.NewValue("x", ir.Type{DType: ir.Float32, Shape: ir.Shape{512, 512}})
	n, err := g.NewTyped("square", core.MatMul{}, x, x)
	if err != nil {
		log.Fatal(err)
	}
	n.Work = core.MatMul{}.Work(ir.Types(n.Inputs), ir.Types(n.Outputs))
	estimate, err := provider.Estimate(n, &found[0].Device)
	fmt.Println(provider.Check(n), estimate.Source, estimate.Cost.PerRun.Execution > 0, err)
	// Output: <nil> prior true <nil>
}
