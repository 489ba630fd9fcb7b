package cpu

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
)

// program is a lowered [exec.Program].
type program struct {
	session *session // nil once closed
	regions []region
	weights []*weightUse

	temporaries []*tensor
	needs       needs
	arena       int // which of the session's arenas the temporaries point into
}

type region struct {
	ports []port
	steps []step
}

// port is an import or an export.
type port struct {
	value  *ir.Value
	tensor *tensor
}

type step struct {
	node *ir.Node // nil in the preparation of a weight
	task task
}

func (s step) blame(err error) error {
	if s.node == nil {
		return err
	}
	return fmt.Errorf("node %q (%s): %w", s.node.Name, s.node.Op.Name(), err)
}

func (p *program) Run(ctx context.Context, index int, frame *exec.Frame) error {
	s := p.session
	if s == nil || s.closed {
		return errClosed
	}
	if index < 0 || index >= len(p.regions) {
		return fmt.Errorf("the program has no region %d", index)
	}
	if err := p.bind(&p.regions[index], frame); err != nil {
		return err
	}
	defer runtime.KeepAlive(s)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	for _, step := range p.regions[index].steps {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := runTask(step.task, s.machine); err != nil {
			return step.blame(err)
		}
	}
	return nil
}

// runTask turns a panic into an error: a third party's kernel may have one, and a mapped file may be cut short.
func runTask(t task, m *machine) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a kernel failed: %v", cause)
		}
	}()
	return t.run(m)
}

func (p *program) bind(r *region, frame *exec.Frame) error {
	s := p.session
	if err := s.reserve(p.needs); err != nil {
		return err
	}
	if p.arena != s.arenas {
		for _, b := range p.temporaries {
			b.data = s.arena.Data[b.offset:][:b.size:b.size]
		}
		p.arena = s.arenas
	}
	for _, port := range r.ports {
		id, size := port.value.ID, port.tensor.size
		if id >= len(frame.Host) || len(frame.Host[id]) < size {
			return fmt.Errorf("the frame lacks the %d bytes of value %q", size, port.value.Name)
		}
		port.tensor.data = frame.Host[id][:size:size]
	}
	return nil
}

// footprint returns the bytes of the arena and of every weight that is not read where it is stored.
func (p *program) footprint(threads int) int64 {
	total := int64(p.needs.bytes(threads))
	for _, use := range p.weights {
		if !use.inPlace() {
			total += int64(use.size)
		}
	}
	return total
}

func (p *program) Close() error {
	if p.session == nil {
		return nil
	}
	err := p.releaseWeights()
	p.session = nil
	return err
}
