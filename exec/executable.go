package exec

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/ir"
)

// ErrClosed reports the use of an executable, or of one of its buffers, after Close.
var ErrClosed = errors.New("the executable is closed")

// Executable runs a graph at any input shapes. It is safe for concurrent use: runs take turns,
// and one whose context ends stops waiting for its turn.
type Executable struct {
	config handover.Config[Device, Schedule]

	turn     chan struct{} // is full while a call uses the fields below
	closed   bool
	devices  []*device
	shapes   []*loaded // most recently used first
	states   []*state
	lost     []string // devices that plans now leave out
	replan   bool
	runner   runner
	resolver resolver
	in, out  []*Buffer // of the run in progress, in the order of the ports

	forecast     forecast
	lookingAhead sync.WaitGroup
}

// New returns an executable that has compiled nothing yet. It is for package passes: call passes.Compile.
func New(config handover.Config[Device, Schedule]) (*Executable, error) {
	if len(config.Devices) == 0 || config.Schedule == nil || config.Resolve == nil {
		return nil, errors.New("an executable needs a host, Schedule and Resolve")
	}
	e := &Executable{config: config, in: make([]*Buffer, len(config.Inputs)), out: make([]*Buffer, len(config.Outputs))}
	e.turn = make(chan struct{}, 1)
	for _, d := range config.Devices {
		e.devices = append(e.devices, &device{Device: d, owner: e})
	}
	e.resolver = resolver{
		resolve: config.Resolve,
		host:    &device{Device: config.Devices[0], owner: e},
		recent:  map[string][]*resolved{},
	}
	e.runner.deferred = e.resolver.run
	for _, carry := range config.State {
		s := &state{Carry: carry, current: &Buffer{}, next: &Buffer{}}
		s.input, s.output = e.inputIndex(carry.Input), slices.Index(config.Outputs, carry.Output)
		if s.input < 0 || s.output < 0 {
			return nil, fmt.Errorf("state %s=%s does not name an output and an input", carry.Output, carry.Input)
		}
		e.states = append(e.states, s)
	}
	return e, nil
}

// takeTurn waits until no other call is in progress. Unless it fails, endTurn must follow.
func (e *Executable) takeTurn(ctx context.Context) error {
	switch {
	case e == nil || e.turn == nil:
		return ErrClosed
	case ctx == nil:
		return errors.New("the context is nil")
	}
	select {
	case e.turn <- struct{}{}: // without asking for ctx.Done, which may allocate
	default:
		select {
		case e.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if e.closed {
		e.endTurn()
		return ErrClosed
	}
	return nil
}

func (e *Executable) endTurn() { <-e.turn }

func (e *Executable) inputIndex(name string) int {
	return slices.IndexFunc(e.config.Inputs, func(p ir.Port) bool { return p.Name == name })
}

// NewBuffer returns an empty buffer on a device, for this executable's runs.
func (e *Executable) NewBuffer(deviceName string) (*Buffer, error) {
	switch i := slices.IndexFunc(e.devices, func(d *device) bool { return d.Name == deviceName }); i {
	case -1:
		return nil, fmt.Errorf("there is no device %q", deviceName)
	case 0:
		return &Buffer{}, nil
	default:
		return &Buffer{device: e.devices[i]}, nil
	}
}

// Schedule returns the schedule that was last run or prepared, or nil. It must not be changed.
func (e *Executable) Schedule() *Schedule {
	if e.takeTurn(context.Background()) != nil {
		return nil
	}
	defer e.endTurn()
	if len(e.shapes) == 0 {
		return nil
	}
	return e.shapes[0].Schedule
}

// Counters returns a device's running totals, as its provider names them, or nil if it has not been used.
func (e *Executable) Counters(deviceName string) map[string]int64 {
	if e.takeTurn(context.Background()) != nil {
		return nil
	}
	defer e.endTurn()
	for _, d := range e.devices {
		if d.Name == deviceName && d.session != nil {
			return d.session.Counters()
		}
	}
	return nil
}

// Close waits for the call in progress, and releases all that the executable holds, its device buffers included.
// Closing again does nothing.
func (e *Executable) Close() error {
	if e.takeTurn(context.Background()) != nil {
		return nil
	}
	defer e.endTurn()
	e.closed = true
	err := errors.Join(e.keepShapes(0), e.resolver.close())
	for _, d := range e.devices {
		err = errors.Join(err, d.close())
	}
	e.runner, e.states, e.forecast = runner{}, nil, forecast{}
	return err
}
