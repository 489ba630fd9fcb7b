// Foreign is a small compiler for image pipelines, with an IR and a cost model of its own, that asks berth only where
// each stage should run. It links none of berth's operators, kernels or CUDA.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/placement"
)

// A stage is the compiler's own IR: one image, computed from others.
type stage struct {
	id         int64
	name, kind string
	bytes      int64
	operations int64
	serial     bool // each step needs the last, so there is no GPU version
}

func (s *stage) ID() int64 { return s.id }

type pipeline struct{ *simple.DirectedGraph }

func (p pipeline) add(s stage, inputs ...*stage) *stage {
	s.id = p.NewNode().ID()
	p.AddNode(&s)
	for _, input := range inputs {
		p.SetEdge(p.NewEdge(input, &s))
	}
	return &s
}

func develop() pipeline {
	const pixels = 12_000_000
	p := pipeline{simple.NewDirectedGraph()}
	file := p.add(stage{name: "file", bytes: pixels})
	raw := p.add(stage{name: "decode", kind: "huffman", bytes: 2 * pixels, operations: 20 * pixels, serial: true}, file)
	colour := p.add(stage{name: "demosaic", kind: "stencil", bytes: 6 * pixels, operations: 60 * pixels}, raw)
	clean := p.add(stage{name: "denoise", kind: "stencil", bytes: 6 * pixels, operations: 900 * pixels}, colour)
	levels := p.add(stage{name: "histogram", kind: "reduce", bytes: 1024, operations: 3 * pixels}, clean)
	curve := p.add(stage{name: "curve", kind: "scan", bytes: 1024, operations: 2000, serial: true}, levels)
	p.add(stage{name: "tone", kind: "map", bytes: 3 * pixels, operations: 10 * pixels}, clean, curve)
	return p
}

func estimate(vertex graph.Node, device string) (placement.Candidate, error) {
	s := vertex.(*stage)
	ns := s.operations / 20
	if device == "gpu0" {
		if s.serial {
			return placement.Candidate{}, errors.New("the stage is serial")
		}
		ns = 3000 + s.operations/4000
	}
	return placement.Candidate{Cost: costmodel.Cost{PerRun: costmodel.Components{Execution: ns}}}, nil
}

func run(ctx context.Context) error {
	launch := costmodel.Cost{Once: costmodel.Components{Compile: 200_000}, PerRun: costmodel.Components{Queue: 10_000}}
	problem, err := placement.FromGraph(develop(), placement.Costs{
		Runs:    100,
		Devices: []placement.Device{{Name: "cpu"}, {Name: "gpu0", Memory: new(int64(2 << 30)), Region: launch}},
		Links: []costmodel.Link{
			{From: "cpu", To: "gpu0", Latency: 3000, BytesPerSecond: 12e9},
			{From: "gpu0", To: "cpu", Latency: 3000, BytesPerSecond: 12e9},
		},
		Value: func(vertex graph.Node) placement.Value {
			return placement.Value{Name: vertex.(*stage).name, Bytes: vertex.(*stage).bytes}
		},
		Op:        func(vertex graph.Node) string { return vertex.(*stage).kind },
		Candidate: estimate,
	})
	if err != nil {
		return err
	}
	plan, err := placement.Solve(ctx, problem)
	if err != nil {
		return err
	}
	for _, region := range plan.Regions {
		fmt.Printf("%-4s %s\n", region.Device, strings.Join(region.Nodes, ", "))
	}
	fmt.Printf("estimated %d ms, against %d ms on the host; optimal: %t\n",
		plan.Total/1e6, *plan.Baselines.HostOnly/1e6, plan.Optimal)

	why, err := placement.Explain(ctx, problem, plan, "curve")
	if err != nil {
		return err
	}
	fmt.Printf("%s is on %s: %s (%s)\n", why.Node, why.Device, why.Reason, why.Detail)
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
