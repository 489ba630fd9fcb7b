package cpu

import (
	"slices"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// recurrence runs the same jobs for each time step, with its windows moved to that step.
type recurrence struct {
	steps, batch, hidden int
	reverse              bool
	body                 []job
	products             []*product // of body
	cost                 int        // of one step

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

// Sharing a step that costs less gains little, except room in the other threads' caches.
const sharedStepCost = 160 << 10

// loop emits r with the jobs that body emits, and a copy of its last state.
func (b *builder) loop(r *recurrence, body func()) {
	start := len(b.steps)
	body()
	for _, s := range b.steps[start:] {
		j := s.task.(job)
		r.body, r.cost = append(r.body, j), r.cost+j.cost
	}
	b.steps = b.steps[:start]
	threads := b.threads
	cached := b.node.Inputs[1].Shape.Len()*floatSize <= b.cache
	if r.cost < sharedStepCost && (cached || b.partner != nil) {
		threads = 1
		b.emit(job{recurrences{r}, 1, r.steps * r.cost})
	} else {
		b.emit(r)
	}
	for i, j := range r.body {
		if k, ok := j.kernel.(*product); ok { // each thread keeps to the same weights, which stay in its cache
			k.spans = min(ceilDiv(threads, k.rowBlocks), k.panels.count)
			r.products, r.body[i].units = append(r.products, k), k.rowBlocks*k.spans
		}
	}
	last := r.part(&r.next, 0, 1)
	b.move(r.shape(), view{b.result(b.node.Outputs[1], plain), last.Access}, last)
}

// moveTo sets the windows for a step.
func (r *recurrence) moveTo(t int) {
	if t == 0 {
		r.next.data = r.initial.data
	}
	for _, k := range r.products {
		k.backwards = t%2 == 1 // weights that are too large for the cache are then partly still there
	}
	if r.reverse {
		t = r.steps - 1 - t
	}
	gateBytes, stateBytes := r.gates.size/r.steps, r.states.size/r.steps
	r.gate.data, r.previous.data, r.next.data = r.gates.data[t*gateBytes:], r.next.data, r.states.data[t*stateBytes:]
}

// run shares each job of each step between the threads.
func (r *recurrence) run(m *machine) error {
	for t := range r.steps {
		r.moveTo(t)
		for _, j := range r.body {
			if err := j.run(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// recurrences is a kernel that runs a whole recurrence per unit.
type recurrences []*recurrence

func (k recurrences) do(w *worker, unit int) {
	r := k[unit]
	for t := range r.steps {
		r.moveTo(t)
		for _, j := range r.body {
			for unit := range j.units {
				j.kernel.do(w, unit)
			}
		}
	}
}

// partnerOf returns a recurrent node that can run beside the first of nodes, as the other direction of a layer can.
func partnerOf(nodes []*ir.Node) *ir.Node {
	const reach = 8
	recurs := func(n *ir.Node) bool {
		_, lstm := n.Op.(core.LSTM)
		_, gru := n.Op.(core.GRU)
		return lstm || gru
	}
	fromFirst := func(v *ir.Value) bool { return v != nil && v.Storage().Producer == nodes[0] }
	for _, n := range nodes[1:min(reach, len(nodes))] {
		if !recurs(nodes[0]) || slices.ContainsFunc(n.Inputs, fromFirst) {
			break
		} else if recurs(n) {
			return n
		}
	}
	return nil
}

// joinRecurrences makes one job of two whole recurrences among steps, by putting off the rest of the first one's node.
func joinRecurrences(steps []step) []step {
	var at []int
	var both recurrences
	cost := 0
	for i, s := range steps {
		j, _ := s.task.(job)
		if k, ok := j.kernel.(recurrences); ok {
			at, both, cost = append(at, i), append(both, k...), cost+j.cost
		}
	}
	if len(at) != 2 {
		return steps
	}
	first, second := at[0], at[1]
	joined := step{node: steps[second].node, partner: steps[first].node, task: job{both, 2, cost}}
	end := first + slices.IndexFunc(steps[first:], func(s step) bool { return s.node != joined.partner })
	return slices.Concat(steps[:first], steps[end:second], []step{joined}, steps[first+1:end], steps[second+1:])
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
