package cuda_test

import (
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/irtest"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

func convSample(batch, channels, filters, side, window, stride, groups int) sample {
	op := core.Conv{Window: irtest.Window(2, stride, 1, window/2), Groups: groups}
	return newSample(ir.Float32, op,
		ir.Shape{batch, channels, side, side}, ir.Shape{filters, channels / groups, window, window}).biased(1)
}

func attentionSample(heads, queries, keys, depth int) sample {
	op, shapes := denseAttention(heads, heads, queries, keys, depth)
	return newSample(ir.Float32, op, shapes[:]...)
}

// stopwatch times nodes on a session whose graphs have no branches.
type stopwatch struct {
	testing.TB
	session exec.Session
	noise   map[ir.DType][]byte
}

func (w *stopwatch) constant(b *irtest.Builder, t ir.Type) *ir.Value {
	if w.noise == nil {
		w.noise = map[ir.DType][]byte{}
	}
	if len(w.noise[t.DType]) < t.Bytes() {
		piece := b.Random(t.DType, 1<<16).Data
		w.noise[t.DType] = slices.Repeat(piece, t.Bytes()/len(piece)+1)
	}
	c := &ir.Constant{Type: t, Data: w.noise[t.DType][:t.Bytes()]}
	rand.Read(c.Key[:])
	return b.Graph.NewConst("", c)
}

// repeated returns a graph of copies of a node. As in a model, each has weights of its own.
func (w *stopwatch) repeated(s sample, copies int) *whole {
	b, in := irtest.NewBuilder(1), make([]*ir.Value, len(s.in))
	for range copies {
		in = slices.Clone(in)
		for i, t := range s.in {
			if in[i] == nil || i == 1 {
				in[i] = w.constant(b, t)
			}
		}
		b.Apply(s.op, in...)
	}
	return wholeOf(b)
}

// run returns the median time of a run of the program, in nanoseconds.
func (w *stopwatch) run(program *whole) float64 {
	compiled := program.compile(w, w.session)
	defer func() { require.NoError(w, compiled.Close()) }()
	const warmUp = 3
	var times []time.Duration
	for started := time.Now(); len(times) < warmUp+5 || time.Since(started) < 8*time.Millisecond; {
		start := time.Now()
		err := compiled.Run(w.Context(), 0, program.frame)
		times = append(times, time.Since(start))
		require.NoError(w, err)
	}
	times = times[warmUp:]
	slices.Sort(times)
	return float64(times[len(times)/2])
}

// node returns the nanoseconds that the sample adds to a graph.
func (w *stopwatch) node(s sample) float64 {
	const few, cacheBytes = 2, 64 << 20
	many := 42
	if len(s.in) > 1 {
		many = min(max(cacheBytes/max(s.in[1].Bytes(), 1), 2*few), many)
	}
	return (w.run(w.repeated(s, many)) - w.run(w.repeated(s, few))) / float64(many-few)
}
