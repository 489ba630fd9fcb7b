package cpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/dustin/go-humanize"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/pages"
	"github.com/berth/berth/ir"
)

var errClosed = errors.New("the CPU session or program is closed")

type session struct {
	*resources
	limit   int64 // bytes, or zero for no limit
	cleanup runtime.Cleanup
	closed  bool

	weights  map[weightKey]*weight
	prepared int64 // how many weights have been prepared
	arena    pages.Block
	arenas   int // how many have been allocated, which tells a program that its own has moved
}

// resources is what the collector cannot free by itself.
type resources struct {
	machine *machine
	heap    pages.Heap
}

func (r *resources) release() error {
	r.machine.pool.Close()
	return r.heap.Close()
}

func newSession(m *machine, limit int64) *session {
	m.start()
	s := &session{resources: &resources{machine: m}, limit: limit, weights: map[weightKey]*weight{}}
	s.cleanup = runtime.AddCleanup(s, func(r *resources) { _ = r.release() }, s.resources) // nobody is left to tell
	return s
}

func (s *session) Compile(ctx context.Context, p *exec.Program) (exec.Compiled, error) {
	if s.closed {
		return nil, errClosed
	}
	lowered, err := lower(s.machine, s.weights, p)
	if err != nil {
		return nil, err
	}
	if need := lowered.footprint(); s.limit > 0 && need > s.limit {
		return nil, fmt.Errorf("the program needs %s on the CPU, which is limited to %s",
			humanize.IBytes(uint64(need)), humanize.IBytes(uint64(s.limit)))
	}
	lowered.session = s
	if err := lowered.acquireWeights(ctx); err != nil {
		return nil, errors.Join(err, lowered.Close())
	}
	return lowered, nil
}

// reserve makes the arena hold shared bytes, followed by scratch bytes for each worker, and hands out the latter.
func (s *session) reserve(shared, scratch int) error {
	if need := shared + scratch*s.machine.threads; need > len(s.arena.Data) {
		if s.arenas > 0 {
			need += need / 4 // shapes that have grown tend to go on growing, and untouched pages are free
		}
		larger, err := s.heap.Alloc(need)
		if err != nil {
			return err
		}
		old := s.arena
		s.arena = larger
		s.arenas++
		if err := s.heap.Free(old); err != nil {
			return err
		}
	}
	for i, w := range s.machine.workers {
		w.scratch = ir.Elements[float32](s.arena.Data[shared+i*scratch:][:scratch])
	}
	return nil
}

func (s *session) Alloc(int) (exec.Memory, error) {
	return nil, fmt.Errorf("the host has no device memory: %w", errors.ErrUnsupported)
}

func (s *session) Counters() map[string]int64 {
	return map[string]int64{"weights_prepared": s.prepared}
}

func (s *session) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	s.cleanup.Stop()
	return s.release()
}
