package core

import "github.com/berth/berth/ir"

// Opaque stands for an operator that berth does not know but whose output types are declared.
// It can be costed and planned, on the host, but not run.
type Opaque struct {
	Operator string
	Outputs  []ir.Type
}

// Name implements [ir.Op].
func (Opaque) Name() string { return "Opaque" }

// Infer implements [ir.Primitive].
func (o Opaque) Infer([]ir.Type) ([]ir.Type, error) { return o.Outputs, nil }

// Work implements [ir.Primitive]. It is a guess: one operation per output element.
func (Opaque) Work(in, out []ir.Type) ir.Work {
	w := ir.Traffic(in, out)
	for _, t := range out {
		w.Count(ir.FMA, accumulator(t.DType), t.Shape.Len())
	}
	return w
}
