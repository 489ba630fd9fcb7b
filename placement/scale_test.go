package placement

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/costmodel"
)

// randomGraph has nodes that read recent values, some with weights and some without a kernel on the accelerators.
// Each accelerator holds the given share of the weights, or has no limit if that is 0.
func randomGraph(seed uint64, nodes int, accelerators string, share float64) *Problem {
	random := rand.New(rand.NewPCG(seed, 0))
	size := func(bits int) int64 { return 64 + random.Int64N(1<<(8+random.IntN(bits-7))) }
	p := machine(100, 12e9, accelerators)
	p.Values = []Value{{Name: "v0", Bytes: size(18)}}
	var weights int64
	for i := 1; i <= nodes; i++ {
		n := Node{Name: fmt.Sprint("n", i), Outputs: []string{fmt.Sprint("v", i)}}
		for range 1 + random.IntN(2) {
			n.Inputs = append(n.Inputs, fmt.Sprint("v", max(0, i-1-random.IntN(12))))
		}
		p.Values = append(p.Values, Value{Name: n.Outputs[0], Bytes: size(18)})
		if random.IntN(3) == 0 {
			w := Value{Name: fmt.Sprint("w", i), Bytes: size(22), Constant: true}
			p.Values, n.Inputs, weights = append(p.Values, w), append(n.Inputs, w.Name), weights+w.Bytes
		}
		work := size(17)
		n.Candidates = map[string]Candidate{"cpu": perRun(work)}
		for j, device := range p.Devices[1:] {
			if i%9 != 0 {
				n.Candidates[device.Name] = perRun(2500 + work*int64(j+1)/40)
			}
		}
		p.Nodes = append(p.Nodes, n)
	}
	p.Values = append(p.Values, Value{Name: "result", Bytes: 64, EndsOn: "cpu"})
	p.Nodes[nodes-1].Outputs = append(p.Nodes[nodes-1].Outputs, "result")
	for i := 1; i < len(p.Devices) && share > 0; i++ {
		p.Devices[i].Memory = new(int64(share * float64(weights)))
	}
	return p
}

// chained repeats a problem until it has about the given number of nodes, with memory to match.
// The nodes that read an input of one copy read the last result of the copy before as well.
func chained(block *Problem, nodes int) *Problem {
	copies := max(1, nodes/len(block.Nodes))
	p := &Problem{Runs: block.Runs, Devices: slices.Clone(block.Devices), Links: block.Links}
	for i, device := range p.Devices {
		if device.Memory != nil {
			p.Devices[i].Memory = new(*device.Memory * int64(copies))
		}
	}
	inputs := make(map[string]bool)
	for _, v := range block.Values {
		inputs[v.Name] = !v.Constant
	}
	for _, n := range block.Nodes {
		for _, output := range n.Outputs {
			inputs[output] = false
		}
	}
	last := block.Nodes[len(block.Nodes)-1].Outputs[0]
	for i := range copies {
		rename := func(names ...string) (renamed []string) {
			for _, name := range names {
				renamed = append(renamed, fmt.Sprint(i, "/", name))
			}
			return renamed
		}
		for _, v := range block.Values {
			if v.Name == last && i < copies-1 {
				v.EndsOn = ""
			}
			v.Name = rename(v.Name)[0]
			p.Values = append(p.Values, v)
		}
		for _, n := range block.Nodes {
			first := i > 0 && slices.ContainsFunc(n.Inputs, func(name string) bool { return inputs[name] })
			n.Name, n.Inputs, n.Outputs = rename(n.Name)[0], rename(n.Inputs...), rename(n.Outputs...)
			if first {
				n.Inputs = append(n.Inputs, fmt.Sprint(i-1, "/", last))
			}
			p.Nodes = append(p.Nodes, n)
		}
	}
	return p
}

func TestRandomGraphsWithoutLimitsAreProven(t *testing.T) {
	for seed := range uint64(12) {
		problem := randomGraph(seed, 150, "gpu0", 0)
		plan := must(Solve(t.Context(), problem))
		assert.Equal(t, plan.Total, must(Price(problem, plan)).Total)
		assert.True(t, plan.Optimal, "seed %d has a gap of %v", seed, plan.Gap())
	}
}

// Steps stand for time, so that the same steps for each node reach the same gap shows linear work without a clock.
func TestWorkGrowsLinearly(t *testing.T) {
	for _, share := range []float64{0, 0.5} {
		var gaps []float64
		for _, nodes := range []int{2000, 20_000} {
			problem := chained(randomGraph(3, 40, "gpu0", share), nodes)
			gaps = append(gaps, must(Solve(t.Context(), problem, WithSteps(2500*int64(nodes)))).Gap())
		}
		assert.LessOrEqual(t, gaps[1], min(gaps[0], 0.001), "with memory for %v of the weights", share)
	}
}

func TestSharedChainsCloseTheirGap(t *testing.T) {
	for _, name := range []string{"bert_base-gaps", "llama_decode-resident", "efficientnet_b0-cold", "gpt2-budget"} {
		plan := must(Solve(t.Context(), chained(sharedProblem(t, name), 100_000)))
		assert.LessOrEqual(t, plan.Gap(), 0.001, name)
	}
}

// BenchmarkChain reads and solves chained copies of real topologies.
func BenchmarkChain(b *testing.B) {
	for _, name := range []string{"bert_base-gaps", "gpt2-budget", "resnet50-twogpu"} {
		for _, nodes := range []int{10_000, 100_000, 1_000_000} {
			b.Run(fmt.Sprint(name, "/", nodes), func(b *testing.B) {
				text, err := chained(sharedProblem(b, name), nodes).MarshalJSON()
				require.NoError(b, err)
				runtime.GC()
				b.ReportAllocs()
				for b.Loop() {
					plan := must(Solve(b.Context(), must(ReadProblem(bytes.NewReader(text)))))
					b.ReportMetric(100*plan.Gap(), "gap%")
				}
			})
		}
	}
}

// halved replaces each accelerator with two that have half its memory.
func halved(p *Problem) *Problem {
	original := map[string]string{p.Devices[0].Name: p.Devices[0].Name}
	for _, device := range p.Devices[1:] {
		*device.Memory /= 2
		twin := device
		twin.Name += "b"
		original[device.Name], original[twin.Name] = device.Name, device.Name
		p.Devices = append(p.Devices, twin)
		for _, node := range p.Nodes {
			if candidate, legal := node.Candidates[device.Name]; legal {
				node.Candidates[twin.Name] = candidate
			}
		}
	}
	links := p.Links
	p.Links = nil
	for _, from := range p.Devices {
		for _, to := range p.Devices {
			if from.Name == to.Name {
				continue
			}
			source, target := original[from.Name], original[to.Name]
			link := links[slices.IndexFunc(links, func(l costmodel.Link) bool {
				twins := source == target && l.To != p.Devices[0].Name // joined like any two accelerators
				return l.From == source && (l.To == target || twins)
			})]
			link.From, link.To = from.Name, to.Name
			p.Links = append(p.Links, link)
		}
	}
	return p
}

// BenchmarkFourAccelerators shows the gap, and what five times the steps would save, where the search is weakest.
func BenchmarkFourAccelerators(b *testing.B) {
	for _, name := range []string{"resnet50", "efficientnet_b0", "detector", "bert_base", "gpt2", "llama_decode"} {
		b.Run(name, func(b *testing.B) {
			problem := halved(sharedProblem(b, name+"-twogpu"))
			longer := must(Solve(b.Context(), problem, WithSteps(5*DefaultSteps)))
			for b.Loop() {
				plan := must(Solve(b.Context(), problem))
				b.ReportMetric(100*plan.Gap(), "gap%")
				b.ReportMetric(100*(float64(plan.Total)/float64(longer.Total)-1), "above-longer%")
			}
		})
	}
}
