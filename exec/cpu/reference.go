package cpu

import (
	"fmt"

	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// referenceTask runs an op on its plain kernel.
type referenceTask struct {
	op      ir.Primitive
	tensors []*tensor // the inputs, then the outputs
	typed   []*ir.Tensor
	inputs  int
}

func (b *builder) reference() error {
	n := b.node
	op, primitive := n.Op.(ir.Primitive)
	if !primitive || n.Deferred {
		return fmt.Errorf("%s is not a primitive with known shapes", n.Op.Name())
	}
	if !ref.Supports(op) {
		return ref.Eval(op, nil, nil) // only says what is missing
	}
	b.variant.kernel = "reference"
	t := &referenceTask{op: op, inputs: len(n.Inputs)}
	for _, v := range n.Inputs {
		t.add(b.convert(b.input(v), v.DType, plain), v.Shape)
	}
	for _, v := range n.Outputs {
		t.add(b.result(v, plain), v.Shape)
	}
	b.emit(t)
	return nil
}

func (b *builder) referenceMap(out *tensor, m core.Map, in []*tensor) {
	b.variant.kernel = "reference"
	t := &referenceTask{op: m, inputs: len(in)}
	for _, operand := range in {
		t.add(b.convert(operand, operand.dtype, plain), ir.Shape{operand.elements()})
	}
	t.add(out, m.Shape)
	b.emit(t)
}

func (t *referenceTask) add(operand *tensor, shape ir.Shape) {
	t.tensors = append(t.tensors, operand)
	t.typed = append(t.typed, &ir.Tensor{Type: ir.Type{DType: operand.dtype, Shape: shape}})
}

func (t *referenceTask) run(*machine) error {
	for i, operand := range t.tensors {
		t.typed[i].Data = operand.data
	}
	defer func() {
		for _, typed := range t.typed {
			typed.Data = nil // it may be the caller's
		}
	}()
	return ref.Eval(t.op, t.typed[:t.inputs:t.inputs], t.typed[t.inputs:])
}
