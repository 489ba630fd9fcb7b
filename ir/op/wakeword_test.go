package op_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/berth/berth/frontends/builder"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
	"github.com/berth/berth/passes"
)

const blocks = 24

// wakeWord builds the streaming network hey_snips_v4_model17, for pulses of this many frames.
// It also returns which output carries each state input.
func wakeWord(t *testing.T, frames int) (*ir.Graph, map[string]string) {
	b, random, state := builder.New("wake word"), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	weights := func(shape ...int) *ir.Value {
		elements := make([]float32, ir.Shape(shape).Len())
		for i := range elements {
			elements[i] = (random.Float32() - 0.5) / 2
		}
		return b.Const(fmt.Sprint("w", random.Uint64()), tensor.New(tensor.WithShape(shape...), tensor.WithBacking(elements)))
	}
	delay := func(x *ir.Value, channels, overlap int) *ir.Value {
		past, next := fmt.Sprint("past", len(state)), fmt.Sprint("next", len(state))
		held := b.Input(past, ir.Float32, ir.Fixed(1), ir.Fixed(channels), ir.Fixed(overlap))
		n := b.Node("", op.Delay{Axis: -1, Overlap: overlap}, 2, x, held)
		b.Output(next, n.Outputs[1])
		state[next] = past
		return n.Outputs[0]
	}
	dense := func(x *ir.Value, from, to int) *ir.Value { return b.Apply(op.MatMul{}, weights(to, from), x) }

	x := b.Input("features", ir.Float32, ir.Fixed(1), ir.Fixed(20), ir.Fixed(frames))
	x = b.Apply(op.Add, b.Apply(op.Mul, x, weights(20, 1)), weights(20, 1))
	x = b.Apply(op.Conv{}, delay(x, 20, 2), weights(16, 20, 3))
	var skips []*ir.Value
	for block := range blocks {
		dilation := 1 << (block % 4)
		conv, delayed := op.Conv{Dilations: []int{dilation}}, delay(x, 16, 2*dilation)
		gated := b.Apply(op.Mul,
			b.Apply(op.Tanh, b.Apply(conv, delayed, weights(64, 16, 3))),
			b.Apply(op.Sigmoid, b.Apply(conv, delayed, weights(64, 16, 3))))
		if skips = append(skips, dense(gated, 64, 32)); block < blocks-1 {
			x = b.Apply(op.Add, x, dense(gated, 64, 16))
		}
	}
	hidden := dense(b.Apply(op.Relu, b.Apply(op.Combine{}, skips...)), 32, 32)
	b.Output("scores", dense(b.Apply(op.Relu, hidden), 32, 2))
	graph, err := b.Build()
	require.NoError(t, err)
	return graph, state
}

// tract pins FMA 2,060,448, Div 24,576, Buffer 2,920 and Params 222,251 for a pulse of 8 frames.
func TestWakeWordCountsAgreeWithTract(t *testing.T) {
	const frames = 8
	const additions, relus = frames * (20 + (blocks-1)*(16+32)), frames * 2 * 32 // free in tract
	const scalarZeros = 3                                                        // constants in tract
	for _, pipeline := range [][]*passes.Pass{{passes.Annotate}, {passes.Fuse, passes.DeadCode, passes.Annotate}} {
		graph, _ := wakeWord(t, frames)
		unit := passes.NewUnit(graph, passes.Options{})
		require.NoError(t, passes.Run(t.Context(), unit, pipeline...))
		var total ir.Work
		for _, n := range unit.Graph.Nodes {
			total.Add(n.Work)
		}
		assert.Equal(t, map[ir.Cost]int64{
			{Kind: ir.FMA, DType: ir.Float32}:    2_060_448 + additions + relus,
			{Kind: ir.Div, DType: ir.Float32}:    24_576,
			{Kind: ir.Buffer, DType: ir.Float32}: 2_920,
			{Kind: ir.Params, DType: ir.Float32}: 222_251 - scalarZeros,
		}, total.Counts)
	}
}

func TestPulsesGiveWhatTheWholeStreamDoes(t *testing.T) {
	const length = 16
	scores := func(frames int) (all []float32) {
		graph, state := wakeWord(t, frames)
		executable, err := passes.Compile(t.Context(), graph, passes.Options{State: state})
		require.NoError(t, err)
		defer func() { require.NoError(t, executable.Close()) }()
		for start := 0; start < length; start += frames {
			pulse := make([]float32, 20*frames)
			for i := range pulse {
				pulse[i] = float32((i/frames+3*(start+i%frames))%7) / 7
			}
			features := tensor.New(tensor.WithShape(1, 20, frames), tensor.WithBacking(pulse))
			out, err := executable.Run(t.Context(), map[string]*tensor.Dense{"features": features})
			require.NoError(t, err)
			all = append(all, out["scores"].Float32s()[:frames]...)
		}
		return all
	}
	assert.InDeltaSlice(t, scores(length), scores(length/4), 1e-3)
}
