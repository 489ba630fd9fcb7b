package core

import (
	"fmt"

	"github.com/berth/berth/ir"
)

// MatMul multiplies the matrices in the last two axes of its first two inputs, which have the same
// rank. Their other axes broadcast. TransA and TransB swap an operand's last two axes first.
type MatMul struct {
	TransA, TransB bool
	Epilogue       Map
}

// Name implements [ir.Op].
func (MatMul) Name() string { return "MatMul" }

// Sizes returns the sizes of one product: (rows × depth) · (depth × columns).
func (m MatMul) Sizes(a, b ir.Shape) (rows, depth, columns int) {
	rows, depth = matrix(a, m.TransA)
	_, columns = matrix(b, m.TransB)
	return rows, depth, columns
}

func matrix(shape ir.Shape, transposed bool) (rows, columns int) {
	rows, columns = shape[len(shape)-2], shape[len(shape)-1]
	if transposed {
		return columns, rows
	}
	return rows, columns
}

// Infer implements [ir.Primitive].
func (m MatMul) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkCount(in, 2+m.Epilogue.Extra()); err != nil {
		return nil, err
	}
	if err := checkSameDType(in[:2]...); err != nil {
		return nil, err
	}
	a, b := in[0].Shape, in[1].Shape
	if len(a) < 2 || len(a) != len(b) || in[0].DType == ir.Bool {
		return nil, fmt.Errorf("cannot multiply %v by %v", in[0], in[1])
	}
	rows, depth, columns := m.Sizes(a, b)
	if depthB, _ := matrix(b, m.TransB); depthB != depth {
		return nil, fmt.Errorf("cannot multiply %v by %v: the inner sizes are %d and %d", a, b, depth, depthB)
	}
	batch, err := BroadcastShapes(a[:len(a)-2], b[:len(b)-2])
	if err != nil {
		return nil, err
	}
	return m.Epilogue.finish(ir.Type{DType: in[0].DType, Shape: append(batch, rows, columns)}, in)
}

// Work implements [ir.Primitive].
func (m MatMul) Work(in, out []ir.Type) ir.Work {
	w := m.Epilogue.finishWork(in, out)
	_, depth, _ := m.Sizes(in[0].Shape, in[1].Shape)
	w.Contraction = w.Count(ir.FMA, accumulator(in[0].DType), out[0].Shape.Len(), depth)
	return w
}
