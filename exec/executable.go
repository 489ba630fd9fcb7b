package exec

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/ir"
)

// ErrClosed reports the use of an executable, or of one of its buffers, after Close.
var ErrClosed = errors.New("the executable is closed")

// Executable runs a graph at any input shapes. It is safe for concurrent use: runs take turns.
type Executable struct {
	config handover.Config[Device, Schedule]

	mu       sync.Mutex
	unlock   func()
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
	e.unlock = e.mu.Unlock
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

func (e *Executable) lock() (unlock func()) {
	e.mu.Lock()
	return e.unlock
}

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
	defer e.lock()()
	if len(e.shapes) == 0 {
		return nil
	}
	return e.shapes[0].Schedule
}

// Counters returns a device's running totals, as its provider names them, or nil if it has not been used.
func (e *Executable) Counters(deviceName string) map[string]int64 {
	defer e.lock()()
	for _, d := range e.devices {
		if d.Name == deviceName && d.session != nil {
			return d.session.Counters()
		}
	}
	return nil
}

// Close releases all that the executable holds, its device buffers included. Closing again does nothing.
func (e *Executable) Close() error {
	defer e.lock()()
	e.closed = true
	err := errors.Join(e.keepShapes(0), e.resolver.close())
	for _, d := range e.devices {
		err = errors.Join(err, d.close())
	}
	e.runner, e.states, e.forecast = runner{}, nil, forecast{}
	return err
}
