package ir_test

import (
	"fmt"
	"log"

	"gonum.org/v1/gonum/graph/topo"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
)

// A graph is built node by node, verified, and handed to one of gonum's algorithms.
func Example() {
	var g ir.Graph
	x := g.AddInput("x", ir.Signature{DType: ir.Float32, Dims: []ir.Dim{ir.Named("batch"), ir.Fixed(8)}})
	gate := g.AddNode("gate", op.Sigmoid, []*ir.Value{x}, 1)
	gated := g.AddNode("gated", op.Mul, []*ir.Value{x, gate.Outputs[0]}, 1)
	g.AddOutput("y", gated.Outputs[0])
	if err := ir.Verify(&g); err != nil {
		log.Fatal(err)
	}

	order, err := topo.Sort(g.Directed())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(g.Inputs[0].Signature)
	for _, vertex := range order {
		n := g.Nodes[vertex.ID()]
		fmt.Println(n.Name, n.Op.Name())
	}
	// Output:
	// float32[batch,8]
	// gate Sigmoid
	// gated Mul
}
