package placement

import (
	"fmt"
	"slices"

	"github.com/berth/berth/costmodel"
)

// A Quote is one legal device for a node, with all that the node would cost there.
type Quote struct {
	Device string `json:"device"`
	Chosen bool   `json:"chosen,omitempty"` // whether the plan has the node there
	// Cost is the candidate's own cost and the copies of the node's inputs and outputs. It holds no region cost.
	// A copy that other nodes share counts in full for each, so these costs do not add up to a plan's.
	Cost  costmodel.Cost `json:"cost"`
	Total int64          `json:"total_ns"`
}

// Enumerate returns the quotes of each node, in the order of the problem's nodes and devices, while every other node
// stays where the plan has it. It does not search; [Explain] plans the rest again.
func Enumerate(problem *Problem, plan *Plan) ([][]Quote, error) {
	m, err := compile(problem)
	if err != nil {
		return nil, err
	}
	l, _, err := m.price(plan)
	if err != nil {
		return nil, err
	}
	quotes := make([][]Quote, m.nodes)
	for site, node := range m.nodeOf {
		for device := range m.devices {
			if !m.legal[m.slot(site, device)] {
				continue
			}
			quote := Quote{Device: m.deviceName(device), Chosen: device == l.device[site]}
			if quote.Cost, err = m.localCost(l.choice, site, device); err == nil {
				quote.Total, err = quote.Cost.Total(problem.Runs)
			}
			if err != nil {
				return nil, fmt.Errorf("node %q on %q: %w", m.node(site).Name, quote.Device, err)
			}
			quotes[node] = append(quotes[node], quote)
		}
	}
	return quotes, nil
}

func (m *model) localCost(c choice, site, device int) (costmodel.Cost, error) {
	var books ledger
	books.add(m.candidate(site, device).Cost)
	for _, id := range m.inputs.at(site) {
		if from := m.values[id].source(c.device); from != device {
			books.add(m.describeCopy(c, id, from, device).book(device == host, true))
		}
	}
	for _, id := range m.outputs.at(site) {
		for to := range m.devices {
			there := func(reader int) bool { return c.device[reader] == to }
			if to != device && (m.values[id].end == to || slices.ContainsFunc(m.readers.at(id), there)) {
				books.add(m.bookCopy(c, id, device, to))
			}
		}
	}
	return books.sum, books.err
}
