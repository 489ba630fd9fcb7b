package cpu

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
)

const floatSize = 4

// buffer is memory that tasks refer to before its address is known.
type buffer struct {
	data        []byte
	size        int
	first, last int // the nodes between which a buffer of the arena is in use
	offset      int // in the arena
}

func (b *buffer) floats() []float32 { return ir.Elements[float32](b.data) }

// program is a lowered [exec.Program].
type program struct {
	session *session // nil once closed
	regions []region
	weights []*weightUse

	temporaries  []*buffer
	arenaBytes   int
	scratchBytes int // per worker
	arena        int // which of the session's arenas the temporaries point into
}

type region struct {
	ports []port
	steps []step
}

// port is an import or an export.
type port struct {
	value  *ir.Value
	buffer *buffer
}

type step struct {
	node *ir.Node
	task task
}

func (p *program) Run(ctx context.Context, index int, frame *exec.Frame) (err error) {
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
			return fmt.Errorf("node %q (%s): %w", step.node.Name, step.node.Op.Name(), err)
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
	if err := s.reserve(p.arenaBytes, p.scratchBytes); err != nil {
		return err
	}
	if p.arena != s.arenas {
		for _, b := range p.temporaries {
			b.data = s.arena.Data[b.offset:][:b.size:b.size]
		}
		p.arena = s.arenas
	}
	for _, port := range r.ports {
		id, size := port.value.ID, port.buffer.size
		if id >= len(frame.Host) || len(frame.Host[id]) < size {
			return fmt.Errorf("the frame lacks the %d bytes of value %q", size, port.value.Name)
		}
		port.buffer.data = frame.Host[id][:size:size]
	}
	return nil
}

// footprint returns the bytes of the arena and of every weight that is not read where it is stored.
func (p *program) footprint() int64 {
	total := int64(p.arenaBytes)
	for _, use := range p.weights {
		if use.prepare != nil || use.constant.Recipe != nil {
			total += int64(use.buffer.size)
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
