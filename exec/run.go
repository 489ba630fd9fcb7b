package exec

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"gorgonia.org/tensor"

	"github.com/berth/berth/internal/dense"
	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/ir"
)

// Run runs the graph and returns all outputs that are not state, in new memory.
// A state input may be left out; giving it sets the state.
func (e *Executable) Run(ctx context.Context, inputs map[string]*tensor.Dense) (map[string]*tensor.Dense, error) {
	in, out := make(map[string]*Buffer, len(inputs)), map[string]*Buffer{}
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		t, err := dense.ToTensor(inputs[name])
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", name, err)
		}
		in[name] = Wrap(t)
	}
	for _, name := range e.config.Outputs {
		if !slices.ContainsFunc(e.config.State, func(c handover.Carry) bool { return c.Output == name }) {
			out[name] = &Buffer{}
		}
	}
	if err := e.RunBuffers(ctx, in, out); err != nil {
		return nil, err
	}
	outputs := make(map[string]*tensor.Dense, len(out))
	for name, b := range out {
		var err error
		if outputs[name], err = dense.FromTensor(&ir.Tensor{Type: b.typ, Data: b.host}); err != nil {
			return nil, fmt.Errorf("output %q: %w", name, err)
		}
	}
	return outputs, nil
}

// RunBuffers runs the graph and fills the buffers in outputs, which may name only some outputs, and state too.
// A buffer that is not where the plan has its value is copied. After an error, the outputs' contents are undefined.
//
// With the same buffers and shapes as the last time, it allocates nothing unless shapes depend on data.
func (e *Executable) RunBuffers(ctx context.Context, inputs, outputs map[string]*Buffer) error {
	if err := e.takeTurn(ctx); err != nil {
		return err
	}
	defer e.endTurn()
	return e.runBuffers(ctx, inputs, outputs)
}

func (e *Executable) runBuffers(ctx context.Context, inputs, outputs map[string]*Buffer) error {
	defer clear(e.in)
	defer clear(e.out)
	if err := e.collectInputs(inputs); err != nil {
		return err
	}
	if err := e.collectOutputs(outputs); err != nil {
		return err
	}
	defer e.lookingAhead.Wait()
	l, err := e.loadedFor(ctx, e.in, true)
	if err != nil {
		return err
	}
	for _, s := range e.states {
		if err := s.prepare(l, e.in[s.input]); err != nil {
			return fmt.Errorf("state %q: %w", s.Input, err)
		}
		e.in[s.input], e.out[s.output] = s.current, s.next
	}
	if err := e.runner.run(ctx, l, e.in, e.out); err != nil {
		return err
	}
	for _, s := range e.states {
		if b := outputs[s.Output]; b != nil {
			if err := b.copyFrom(s.next); err != nil {
				return fmt.Errorf("output %q: %w", s.Output, err)
			}
		}
	}
	for _, s := range e.states {
		s.swap()
	}
	return nil
}

func (e *Executable) collectInputs(inputs map[string]*Buffer) (err error) {
	given := 0
	for i, port := range e.config.Inputs {
		if b, ok := inputs[port.Name]; ok {
			e.in[i] = b
			given++
		}
	}
	if given < len(inputs) {
		return unknownPort("input", inputs, portNames(e.config.Inputs))
	}
	for _, s := range e.states {
		if e.in[s.input] == nil {
			if e.in[s.input], err = s.value(); err != nil {
				return err
			}
		}
	}
	for i, port := range e.config.Inputs {
		b := e.in[i]
		if b == nil {
			return fmt.Errorf("input %q (%v) is missing", port.Name, port.Signature)
		}
		if err := checkType(port, b.typ); err != nil {
			return err
		}
		if err := e.checkBuffer(b); err != nil {
			return fmt.Errorf("input %q: %w", port.Name, err)
		}
	}
	return nil
}

func checkType(input ir.Port, t ir.Type) error {
	if !input.Signature.Matches(t) {
		return fmt.Errorf("input %q is %v, but the model takes %v", input.Name, t, input.Signature)
	}
	if err := t.Check(); err != nil {
		return fmt.Errorf("input %q: %w", input.Name, err)
	}
	return nil
}

func (e *Executable) collectOutputs(outputs map[string]*Buffer) error {
	given := 0
	for i, name := range e.config.Outputs {
		b, ok := outputs[name]
		if !ok {
			continue
		}
		if b == nil {
			return fmt.Errorf("output %q: its buffer is nil", name)
		}
		if err := e.checkBuffer(b); err != nil {
			return fmt.Errorf("output %q: %w", name, err)
		}
		if slices.ContainsFunc(e.in, b.overlaps) || slices.ContainsFunc(e.out[:i], b.overlaps) {
			return fmt.Errorf("output %q shares its memory with an input or another output", name)
		}
		e.out[i] = b
		given++
	}
	if given < len(outputs) {
		return unknownPort("output", outputs, e.config.Outputs)
	}
	return nil
}

func (e *Executable) checkBuffer(b *Buffer) error {
	if b.device != nil && b.device.owner != e {
		return fmt.Errorf("its buffer on %s belongs to another executable", b.device.Name)
	}
	if b.wrapped {
		return b.check()
	}
	return nil
}

func (b *Buffer) overlaps(other *Buffer) bool {
	if other == nil || len(b.host) == 0 || len(other.host) == 0 {
		return b == other
	}
	start, otherStart := uintptr(unsafe.Pointer(&b.host[0])), uintptr(unsafe.Pointer(&other.host[0]))
	return start < otherStart+uintptr(len(other.host)) && otherStart < start+uintptr(len(b.host))
}

func unknownPort(kind string, given map[string]*Buffer, known []string) error {
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(given)), func(name string) bool { return slices.Contains(known, name) })
	return fmt.Errorf("there is no %s %q; the %ss are: %s", kind, unknown[0], kind, strings.Join(known, ", "))
}

func portNames(ports []ir.Port) []string {
	names := make([]string, len(ports))
	for i, port := range ports {
		names[i] = port.Name
	}
	return names
}
