package costmodel

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
)

var (
	// ErrOverflow reports a time that does not fit in 63 bits of nanoseconds.
	ErrOverflow = errors.New("overflow")
	// ErrNegative reports a time or a run count below zero.
	ErrNegative = errors.New("negative number")
)

// Components splits a time, in nanoseconds, by what it is spent on.
type Components struct {
	Compile         int64 `json:"compile_or_prepare_ns,omitempty"` // building kernels, packing weights, instantiating graphs
	Upload          int64 `json:"upload_ns,omitempty"`             // copies to an accelerator
	Allocation      int64 `json:"allocation_ns,omitempty"`         // reserving memory
	Queue           int64 `json:"queue_ns,omitempty"`              // submitting work
	Execution       int64 `json:"execution_ns,omitempty"`          // kernels
	Synchronization int64 `json:"synchronization_ns,omitempty"`    // the host waiting for a device
	Download        int64 `json:"download_ns,omitempty"`           // copies to the host
	Downstream      int64 `json:"downstream_ns,omitempty"`         // copies that only leave a result on an accelerator
}

// ComponentNames returns the names of the components, in the order of [Components.Values].
func ComponentNames() [8]string {
	return [8]string{"compile", "upload", "allocation", "queue", "execution", "synchronization", "download", "downstream"}
}

// Values returns the components in the order of their fields.
func (c Components) Values() [8]int64 {
	return [8]int64{c.Compile, c.Upload, c.Allocation, c.Queue, c.Execution, c.Synchronization, c.Download, c.Downstream}
}

// Add returns the sum of c and d, component by component.
func (c Components) Add(d Components) (Components, error) {
	sum := c.Values()
	for i, ns := range d.Values() {
		var err error
		if sum[i], err = add(sum[i], ns); err != nil {
			return Components{}, fmt.Errorf("%s: %w", ComponentNames()[i], err)
		}
	}
	return Components{sum[0], sum[1], sum[2], sum[3], sum[4], sum[5], sum[6], sum[7]}, nil
}

// Total returns the sum of the components.
func (c Components) Total() (int64, error) {
	var total int64
	for i, ns := range c.Values() {
		var err error
		if total, err = add(total, ns); err != nil {
			return 0, fmt.Errorf("%s: %w", ComponentNames()[i], err)
		}
	}
	return total, nil
}

// Cost separates the time paid once from the time paid on every run.
type Cost struct {
	Once   Components `json:"once,omitzero"`
	PerRun Components `json:"per_run,omitzero"`
}

// Add returns the sum of c and d.
func (c Cost) Add(d Cost) (Cost, error) {
	once, err := c.Once.Add(d.Once)
	if err != nil {
		return Cost{}, fmt.Errorf("once: %w", err)
	}
	perRun, err := c.PerRun.Add(d.PerRun)
	if err != nil {
		return Cost{}, fmt.Errorf("per run: %w", err)
	}
	return Cost{once, perRun}, nil
}

// Total returns Once + runs × PerRun.
func (c Cost) Total(runs int64) (int64, error) {
	once, err := c.Once.Total()
	if err != nil {
		return 0, fmt.Errorf("once: %w", err)
	}
	perRun, err := c.PerRun.Total()
	if err != nil {
		return 0, fmt.Errorf("per run: %w", err)
	}
	if runs < 0 {
		return 0, fmt.Errorf("runs: %w", ErrNegative)
	}
	high, repeated := bits.Mul64(uint64(perRun), uint64(runs))
	if high != 0 || repeated > math.MaxInt64 {
		return 0, fmt.Errorf("%d runs of %d ns: %w", runs, perRun, ErrOverflow)
	}
	return add(once, int64(repeated))
}

func add(a, b int64) (int64, error) {
	switch {
	case a < 0 || b < 0:
		return 0, ErrNegative
	case a > math.MaxInt64-b:
		return 0, ErrOverflow
	}
	return a + b, nil
}
