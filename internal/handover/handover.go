// Package handover is what the passes give exec.New. It is internal so that the two can change together.
package handover

import (
	"context"

	"github.com/berth/berth/ir"
)

// Config is what an executable is made from. Its parameters are exec.Device and exec.Schedule, which it cannot import.
type Config[Device, Schedule any] struct {
	Inputs  []ir.Port // only the names and signatures are used
	Outputs []string
	Devices []Device // the first is the host
	State   []Carry
	// Failover has calls after the loss of a device planned without it. Otherwise they fail.
	Failover bool
	// LookAhead lets Schedule be called during a run, on another goroutine, for inputs that may never come.
	LookAhead bool

	// Schedule returns the schedule for a request.
	Schedule func(ctx context.Context, r Request) (*Schedule, error)
	// Resolve returns the host's schedule for a deferred node of g, now that its inputs exist. The schedule's
	// inputs are those of the node that are neither omitted nor constant, as in lists them.
	// For each of them, read has a copy of its contents if the schedule depends on those, and else nil.
	Resolve func(ctx context.Context, g *ir.Graph, n *ir.Node, in []*ir.Tensor) (s *Schedule, read []*ir.Tensor, err error)
}

// Carry feeds an output back as an input on the next run.
type Carry struct {
	Output, Input string
	Initial       ir.Type // of the zeros that it starts from; if unknown, the first call supplies the input
	Reserve       int     // bytes to set aside for it to grow into
}

// Request asks for the schedule at some input types.
type Request struct {
	Inputs []ir.Type
	// Replan asks for a new placement, since the last one does not fit at these types or uses a lost device.
	Replan bool
	Lost   []string
}
