package ref

import (
	"math"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// recur calls advance for each step and sequence, which updates that sequence's h from its gates.
// It stores every h and the last one.
func recur(reverse bool, in, out []*ir.Tensor, advance func(sequence int, gates, h []float64)) {
	steps, batch, hidden := out[0].Shape[0], out[0].Shape[1], out[0].Shape[2]
	gates, states := widen[float64](in[0]), widen[float64](in[2])
	for step := range steps {
		if reverse {
			step = steps - 1 - step
		}
		for sequence := range batch {
			advance(sequence, row(gates, step*batch+sequence, in[0].Shape[2]), row(states, sequence, hidden))
		}
		write(out[0].DType, out[0].Data, step*len(states), 1, states)
	}
	store(out[1], states)
}

func lstm(op core.LSTM, in, out []*ir.Tensor) {
	weights, cells := widen[float64](in[1]), widen[float64](in[3])
	recur(op.Reverse, in, out, func(sequence int, gates, h []float64) {
		hidden := len(h)
		for i := range gates {
			gates[i] += dot(h, row(weights, i, hidden))
		}
		input, output, forget, candidate := gates, gates[hidden:], gates[2*hidden:], gates[3*hidden:]
		c := row(cells, sequence, hidden)
		for i := range h {
			c[i] = sigmoid(forget[i])*c[i] + sigmoid(input[i])*math.Tanh(candidate[i])
			h[i] = sigmoid(output[i]) * math.Tanh(c[i])
		}
	})
	store(out[2], cells)
}

func gru(op core.GRU, in, out []*ir.Tensor) {
	weights, bias := widen[float64](in[1]), widen[float64](in[3])
	hidden := len(bias)
	scaled := make([]float64, hidden)
	recur(op.Reverse, in, out, func(_ int, gates, h []float64) {
		for i := range 2 * hidden {
			gates[i] = sigmoid(gates[i] + dot(h, row(weights, i, hidden)))
		}
		update, reset, candidate := gates, gates[hidden:], gates[2*hidden:]
		for i := range h {
			scaled[i] = reset[i] * h[i]
		}
		for i := range h {
			if recurrent := row(weights, 2*hidden+i, hidden); op.ResetFirst {
				candidate[i] += dot(scaled, recurrent) + bias[i]
			} else {
				candidate[i] += reset[i] * (dot(h, recurrent) + bias[i])
			}
		}
		for i := range h {
			h[i] = (1-update[i])*math.Tanh(candidate[i]) + update[i]*h[i]
		}
	})
}
