package exec

import (
	"errors"
	"fmt"

	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/ir"
)

// state is a carried value. A run reads current and writes next, and they swap only once it has
// succeeded, so a failed run leaves the state as it was, or as that call gave it.
type state struct {
	handover.Carry
	input, output int
	current, next *Buffer
}

// value returns the input of the next run.
func (s *state) value() (*Buffer, error) {
	if d := s.current.device; d != nil && d.lost != nil {
		return nil, fmt.Errorf("state %q must be given again, as it was on %w", s.Input, d.lost)
	}
	if s.current.typ.Known() {
		return s.current, nil
	}
	if !s.Initial.Known() {
		return nil, fmt.Errorf("input %q is missing: it is state, but has no shape to start from", s.Input)
	}
	zeros, err := ir.NewTensor(s.Initial)
	if err != nil {
		return nil, err
	}
	return Wrap(zeros), nil
}

// prepare puts the state on the device where l wants it, starting it afresh from given unless that is the current value.
func (s *state) prepare(l *loaded, given *Buffer) error {
	home := l.homes[l.Graph.Inputs[s.input].Value.ID]
	if given != s.current || given.device != home {
		if err := s.makeNext(home); err != nil {
			return err
		}
		if err := s.next.copyFrom(given); err != nil {
			return err
		}
		s.swap()
	}
	return s.makeNext(home)
}

func (s *state) makeNext(home *device) error {
	if old := s.next.device; old != home {
		if err := s.next.free(); err != nil && old.lost == nil {
			return err
		}
		s.next = &Buffer{device: home}
	}
	if err := s.next.reserve(s.Reserve); !errors.Is(err, ErrMemory) {
		return err
	}
	return nil // the run may still fit without room to grow
}

func (s *state) swap() { s.current, s.next = s.next, s.current }
