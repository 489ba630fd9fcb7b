package ir_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/flow"
	"gonum.org/v1/gonum/graph/topo"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

func vector(n int) ir.Type { return ir.Type{DType: ir.Float32, Shape: ir.Shape{n}} }

// diamond returns a = Relu(x), b = Neg(a), c = Mul(a, a), d = Add(b, c).
func diamond() *ir.Graph {
	g := &ir.Graph{}
	add := func(name string, fn core.Fn, in ...*ir.Value) *ir.Value {
		n := lo.Must(g.NewTyped(name, fn, in...))
		g.Nodes = append(g.Nodes, n)
		return n.Outputs[0]
	}
	a := add("a", core.Relu, g.AddInput("x", vector(2).Signature()))
	g.AddOutput("y", add("d", core.Add, add("b", core.Neg, a), add("c", core.Mul, a, a)))
	return g
}

func TestVerifyNamesTheOffender(t *testing.T) {
	require.NoError(t, ir.Verify(diamond()))
	derived := func(op ir.Primitive, in ...*ir.Constant) func(*ir.Graph) {
		return func(g *ir.Graph) {
			g.Nodes[1].Inputs[0] = g.NewConst("w", ir.Derive(vector(2), ir.Recipe{Op: op, Inputs: in}))
		}
	}
	for want, damage := range map[string]func(g *ir.Graph){
		`two nodes are named "a"`:                 func(g *ir.Graph) { g.Nodes[1].Name = "a" },
		`two outputs are named "y"`:               func(g *ir.Graph) { g.AddOutput("y", g.Inputs[0].Value) },
		`node 1 lacks a name or an op`:            func(g *ir.Graph) { g.Nodes[1] = nil },
		`node "b" (Neg): reads "a" before it`:     func(g *ir.Graph) { g.Nodes[0], g.Nodes[1] = g.Nodes[1], g.Nodes[0] },
		`node "b" (Neg): input 0 is missing`:      func(g *ir.Graph) { g.Nodes[1].Inputs[0] = nil },
		`node "b" (Neg): output 0 does not`:       func(g *ir.Graph) { g.Nodes[1].Outputs = g.Nodes[0].Outputs },
		`cycle of the nodes a, b, c, d`:           func(g *ir.Graph) { g.Nodes[0].Inputs[0] = g.Outputs[0].Value },
		`gives [float32[2]], but its outputs are`: func(g *ir.Graph) { g.Nodes[1].Outputs[0].Type = vector(3) },
		`Not does not take float32`:               func(g *ir.Graph) { g.Nodes[1].Op = core.Not },
		`"a", whose shape depends on data`:        func(g *ir.Graph) { g.Nodes[0].Outputs[0].Bounded = true },
		`input "x": is float32[3] but declared`:   func(g *ir.Graph) { g.Inputs[0].Value.Type = vector(3) },
		`output "y": reads "d" before it is made`: func(g *ir.Graph) { g.Outputs = diamond().Outputs },
		`constant "w" is unknown[]`:               func(g *ir.Graph) { g.Nodes[1].Inputs[0] = g.NewConst("w", nil) },
		`constant "v" is unknown[]`:               func(g *ir.Graph) { g.Nodes[1].Inputs[0] = g.NewConst("v", ir.NewConstant(nil)) },
		`constant: the op is nil`:                 derived(nil),
		`constant: input 0: the datum type`:       derived(core.Neg, nil),
		`is not output 0 of [float32[1]]`:         derived(core.Neg, ir.NewConstant(lo.Must(ir.NewTensor(vector(1))))),
		`needs 8 bytes, but the data has 0`:       derived(core.Neg, &ir.Constant{Type: vector(2)}),
		`constant "w" is float32[2] but has 0 bytes`: func(g *ir.Graph) {
			g.Nodes[1].Inputs[0] = g.NewConst("w", &ir.Constant{Type: vector(2)})
		},
	} {
		g := diamond()
		damage(g)
		assert.ErrorContains(t, ir.Verify(g), want)
	}
}

func TestDirectedServesGonum(t *testing.T) {
	view := diamond().Directed()
	ids := func(nodes []graph.Node) []int64 {
		return lo.Map(nodes, func(n graph.Node, _ int) int64 { return n.ID() })
	}
	assert.Equal(t, []int64{1, 2}, ids(graph.NodesOf(view.From(0))), "two reads of one value are one edge")
	assert.Equal(t, []int64{1, 2}, ids(graph.NodesOf(view.To(3))))
	assert.Equal(t, []int64{0, 1, 2, 3}, ids(lo.Must(topo.SortStabilized(view, nil))))
	assert.EqualValues(t, 0, flow.Dominators(view.Node(0), view).DominatorOf(3).ID())
	assert.True(t, view.HasEdgeBetween(3, 1))
	assert.Nil(t, view.Edge(3, 1))
	assert.Nil(t, view.Node(4))
}

func TestLimits(t *testing.T) {
	require.NoError(t, ir.Shape{1 << 20, 1 << 20}.Check())
	for _, shape := range []ir.Shape{{1 << 20, 1<<20 + 1}, {1 << 32, 1 << 32}, {0, 1 << 62}, make(ir.Shape, ir.MaxRank+1)} {
		require.ErrorIs(t, shape.Check(), ir.ErrLimit, shape)
	}
	_, err := ir.NewTensor(vector(ir.MaxElements))
	assert.ErrorContains(t, err, "do not fit in this machine's memory")
}

func TestKeysFollowContents(t *testing.T) {
	small := func(shape ir.Shape, values ...float32) *ir.Constant {
		return ir.NewConstant(ir.TensorOf(ir.Float32, shape, values))
	}
	a := small(ir.Shape{2}, 1, 2)
	assert.Equal(t, a.Key, small(ir.Shape{2}, 1, 2).Key)
	derive := func(op ir.Primitive) ir.Key {
		return ir.Derive(vector(2), ir.Recipe{Op: op, Inputs: []*ir.Constant{a}}).Key
	}
	assert.Equal(t, derive(core.Neg), derive(core.Neg))
	large := lo.Must(ir.NewTensor(vector(ir.SmallConstant + 1)))
	distinct := []ir.Key{
		a.Key, small(ir.Shape{2}, 1, 3).Key, small(ir.Shape{1, 2}, 1, 2).Key, ir.NewConstant(large).Key, ir.NewConstant(large).Key,
		derive(core.Neg), derive(core.Abs), derive(core.CumSum{}), derive(core.CumSum{Reverse: true}),
	}
	assert.Equal(t, distinct, lo.Uniq(distinct))
}

func TestCountsSaturate(t *testing.T) {
	var w ir.Work
	assert.EqualValues(t, math.MaxInt64, w.Count(ir.FMA, ir.Float32, 1<<40, 1<<40))
	w.Add(w)
	w.Count(ir.FMA, ir.Int64, 5)
	assert.EqualValues(t, math.MaxInt64, w.Total(ir.FMA))
}

func ExampleCost() {
	costs := []ir.Cost{{Kind: ir.Params, DType: ir.Float32}, {Kind: ir.FMA, DType: ir.Int64}, {Kind: ir.FMA, DType: ir.Float32}}
	slices.SortFunc(costs, ir.Cost.Compare)
	for _, cost := range costs {
		fmt.Println(cost, cost.IsCompute())
	}
	// Output:
	// FMA(float32) true
	// FMA(int64) true
	// Params(float32) false
}
