package cpu

import (
	"fmt"

	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/ir"
)

// referenceTask runs a node on its plain kernel.
type referenceTask struct {
	op      ir.Primitive
	buffers []*buffer
	tensors []*ir.Tensor // the inputs, then the outputs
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
	t := &referenceTask{op: op, inputs: len(n.Inputs)}
	for _, v := range n.Inputs {
		t.buffers, t.tensors = append(t.buffers, b.input(v)), append(t.tensors, &ir.Tensor{Type: v.Type})
	}
	for _, v := range n.Outputs {
		t.buffers, t.tensors = append(t.buffers, b.output(v)), append(t.tensors, &ir.Tensor{Type: v.Type})
	}
	b.emit(t)
	return nil
}

func (t *referenceTask) run(*machine) error {
	for i, b := range t.buffers {
		t.tensors[i].Data = b.data
	}
	return ref.Eval(t.op, t.tensors[:t.inputs:t.inputs], t.tensors[t.inputs:])
}
