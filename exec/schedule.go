package exec

import (
	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/ir"
)

// Schedule is a specialized graph, split into regions.
type Schedule struct {
	Graph *ir.Graph
	// Regions are in running order. A deferred node is a region of its own, which is in no program.
	Regions  []*Region
	Programs map[string]*Program // by device
}

// Device is a device with the provider that runs it.
type Device struct {
	costmodel.Device
	Provider Provider
}
