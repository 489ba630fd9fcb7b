package cpu

import (
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// recurrence runs the same tasks for each time step, with its windows moved to that step.
type recurrence struct {
	steps, batch, hidden int
	reverse              bool
	body                 []step

	gates, initial, states *tensor
	// The windows: this step's gates, the state before it and the state after it.
	gate, previous, next tensor
}

func (b *builder) newRecurrence(reverse bool) *recurrence {
	in, states := b.node.Inputs, b.node.Outputs[0]
	r := &recurrence{
		steps: states.Shape[0], batch: states.Shape[1], hidden: states.Shape[2], reverse: reverse,
		gates: b.floatInput(in[0], plain), initial: b.floatInput(in[2], plain), states: b.resultAs(states, ir.Float32, plain),
	}
	r.gate.dtype, r.previous.dtype, r.next.dtype = ir.Float32, ir.Float32, ir.Float32
	return r
}

// loop emits r with the tasks that body emits, and a copy of its last state.
func (b *builder) loop(r *recurrence, body func()) {
	outer := b.steps
	b.steps = nil
	body()
	r.body, b.steps = b.steps, outer
	b.emit(r)
	last := r.part(&r.next, 0, 1)
	b.move(r.shape(), view{b.result(b.node.Outputs[1], plain), last.Access}, last)
}

func (r *recurrence) run(m *machine) error {
	r.next.data = r.initial.data
	gateBytes, stateBytes := r.gates.size/r.steps, r.states.size/r.steps
	defer m.pool.Backwards.Store(false)
	for t := range r.steps {
		m.pool.Backwards.Store(t%2 == 1) // weights that are too large for the cache are then partly still there
		if r.reverse {
			t = r.steps - 1 - t
		}
		r.gate.data, r.previous.data, r.next.data = r.gates.data[t*gateBytes:], r.next.data, r.states.data[t*stateBytes:]
		for _, step := range r.body {
			if err := step.task.run(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *recurrence) shape() ir.Shape { return ir.Shape{r.batch, r.hidden} }

// part returns one of the count matrices [batch, hidden] that lie side by side in t.
func (r *recurrence) part(t *tensor, index, count int) view {
	return view{t, core.Access{Strides: []int{count * r.hidden, 1}, Offset: index * r.hidden}}
}

// recurrentWeights packs the rows of R that belong to count gates from the first on.
func (b *builder) recurrentWeights(r *recurrence, first, count int) *tensor {
	return b.prepared(b.node.Inputs[1], form{dtype: ir.Float32, packing: packing{
		count: 1, depth: r.hidden, columns: count * r.hidden,
		offset: first * r.hidden * r.hidden, depthStride: 1, columnStride: r.hidden,
	}})
}

// project emits state·weights + addend for count gates, and returns the result.
func (b *builder) project(r *recurrence, state, weights *tensor, count int, addend view) *tensor {
	out := b.temporary(ir.Float32, r.batch*count*r.hidden, plain)
	b.multiply(&product{
		epilogue: &epilogue{out: out, columns: count * r.hidden, residual: addend},
		a:        state, packed: weights, rows: r.batch, rowStride: r.hidden, depth: r.hidden,
	}, b.choose(b.productVariant(productSize{r.batch, r.hidden, count * r.hidden})))
	return out
}

// expression is a Map that is being written.
type expression struct {
	core.Map
	in []*tensor
}

// expression starts a Map whose first registers are the operands.
func (r *recurrence) expression(operands ...view) *expression {
	e := &expression{Map: core.Map{Shape: r.shape()}}
	for _, v := range operands {
		e.in, e.Reads = append(e.in, v.tensor), append(e.Reads, v.Access)
	}
	return e
}

func (e *expression) apply(fn core.Fn, args ...int) int {
	e.Steps = append(e.Steps, core.Step{Fn: fn, Args: args})
	return len(e.in) + len(e.Steps) - 1
}

// assign stores the expression's last step.
func (b *builder) assign(to *tensor, e *expression) { b.mapTo(to, core.Dense(e.Shape), e.Map, e.in) }

func (b *builder) lstm(op core.LSTM) {
	const gates = 4
	r := b.newRecurrence(op.Reverse)
	weights, cell := b.recurrentWeights(r, 0, gates), b.resultAs(b.node.Outputs[2], ir.Float32, plain)
	b.copyTensor(cell, b.input(b.node.Inputs[3]))
	b.loop(r, func() {
		z := b.project(r, &r.previous, weights, gates, r.part(&r.gate, 0, gates))

		const input, forget, candidate, old = 0, 1, 2, 3
		e := r.expression(r.part(z, 0, gates), r.part(z, 2, gates), r.part(z, 3, gates), r.part(cell, 0, 1))
		added := e.apply(core.Mul, e.apply(core.Sigmoid, input), e.apply(core.Tanh, candidate))
		e.apply(core.Add, added, e.apply(core.Mul, e.apply(core.Sigmoid, forget), old))
		b.assign(cell, e)

		const output, updated = 0, 1
		e = r.expression(r.part(z, 1, gates), r.part(cell, 0, 1))
		e.apply(core.Mul, e.apply(core.Sigmoid, output), e.apply(core.Tanh, updated))
		b.assign(&r.next, e)
	})
}

func (b *builder) gru(op core.GRU) {
	const gates = 3
	r := b.newRecurrence(op.Reverse)
	gateWeights, candidateWeights := b.recurrentWeights(r, 0, 2), b.recurrentWeights(r, 2, 1)
	bias := view{b.floatInput(b.node.Inputs[3], plain), core.Access{Strides: []int{0, 1}}}
	reset := func(z, t *tensor) *tensor {
		out, e := b.temporary(ir.Float32, r.batch*r.hidden, plain), r.expression(r.part(z, 1, 2), r.part(t, 0, 1))
		e.apply(core.Mul, e.apply(core.Sigmoid, 0), 1)
		b.assign(out, e)
		return out
	}
	b.loop(r, func() {
		z := b.project(r, &r.previous, gateWeights, 2, r.part(&r.gate, 0, gates))
		var recalled *tensor
		if op.ResetFirst {
			recalled = b.project(r, reset(z, &r.previous), candidateWeights, 1, bias)
		} else {
			recalled = reset(z, b.project(r, &r.previous, candidateWeights, 1, bias))
		}
		const update, fresh, memory, old = 0, 1, 2, 3
		e := r.expression(r.part(z, 0, 2), r.part(&r.gate, 2, gates), r.part(recalled, 0, 1), r.part(&r.previous, 0, 1))
		candidate := e.apply(core.Tanh, e.apply(core.Add, fresh, memory))
		e.apply(core.Add, candidate, e.apply(core.Mul, e.apply(core.Sigmoid, update), e.apply(core.Sub, old, candidate)))
		b.assign(&r.next, e)
	})
}
