package exec

import (
	"context"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/ir"
)

// Schedule is a specialized graph, split into regions.
type Schedule struct {
	Graph *ir.Graph
	// Regions are in running order. A deferred node is a region of its own, which is in no program.
	Regions  []*Region
	Programs map[string]*Program // by device
	// Exchange gives a place in one block of host memory to each export that is not written straight to an output.
	Exchange      []Slot
	ExchangeBytes int
}

// Slot is the place of a value in a block.
type Slot struct {
	Value  *ir.Value
	Offset int
}

// Deferred returns the region's node if it is a deferred one, which the executable runs itself.
func (r *Region) Deferred() *ir.Node {
	if len(r.Nodes) == 1 && r.Nodes[0].Deferred {
		return r.Nodes[0]
	}
	return nil
}

// Config is what an executable is made from. What it needs from the passes is handed to it as functions.
type Config struct {
	Inputs  []ir.Port // only the names and signatures are used
	Outputs []string
	Devices []Device // the first is the host
	State   []Carry
	// Failover has calls after the loss of a device planned without it. Otherwise they fail.
	Failover bool

	// Schedule returns the schedule for a request.
	Schedule func(ctx context.Context, r Request) (*Schedule, error)
	// Resolve returns the host's schedule for a deferred node, now that its inputs exist. The schedule's
	// inputs are those of the node that are neither omitted nor constant, as in lists them.
	// For each of them, read has a copy of its contents if the schedule depends on those, and else nil.
	Resolve func(ctx context.Context, n *ir.Node, in []*ir.Tensor) (s *Schedule, read []*ir.Tensor, err error)
}

// Device is a device with the provider that runs it.
type Device struct {
	costmodel.Device
	Provider Provider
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
