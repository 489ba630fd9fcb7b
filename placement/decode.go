package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// decode checks every rule but the memory limits.
func (m *model) decode(plan *Plan) (*layout, error) {
	if plan == nil {
		return nil, errors.New("it is nil")
	}
	c := choice{device: filled(m.sites, none)}
	order := make([]int, 0, m.nodes)
	for i, region := range plan.Regions {
		device, err := m.findDevice(region.Device)
		if err != nil {
			return nil, fmt.Errorf("regions[%d]: %w", i, err)
		}
		for _, name := range region.Nodes {
			site, err := m.nextNode(c.device, name, device)
			if err != nil {
				return nil, fmt.Errorf("regions[%d]: %w", i, err)
			}
			c.device[site], order = device, append(order, site)
		}
	}
	if missing := slices.Index(c.device[:m.nodes], none); missing != none {
		return nil, fmt.Errorf("node %q is in no region", m.node(missing).Name)
	}
	if err := m.decodeState(c.device, plan.State); err != nil {
		return nil, fmt.Errorf("state: %w", err)
	}
	var err error
	if c.streamed, err = m.decodeStreamed(plan.Streamed); err != nil {
		return nil, fmt.Errorf("streamed: %w", err)
	}
	return m.measure(c, order), nil
}

// nextNode finds a node and checks that it can run now, given the nodes placed so far.
func (m *model) nextNode(placed []int, name string, device int) (int, error) {
	site, known := m.siteIndex[name]
	switch {
	case !known:
		return none, fmt.Errorf("unknown node %+q", name) // escapes tell apart two spellings of one accent
	case placed[site] != none:
		return none, fmt.Errorf("node %q appears twice", name)
	case !m.legal[m.slot(site, device)]:
		return none, fmt.Errorf("node %q has no candidate on %q", name, m.deviceName(device))
	}
	for _, maker := range m.before.at(site) {
		if placed[maker] == none {
			return none, fmt.Errorf("node %q needs node %q to run first", name, m.node(maker).Name)
		}
	}
	return site, nil
}

func (m *model) decodeState(devices []int, state map[string]string) (err error) {
	for _, name := range slices.Sorted(maps.Keys(state)) {
		id, known := m.valueIndex[name]
		if !known || m.values[id].maker < m.nodes {
			return fmt.Errorf("%q is not a carried input", name)
		}
		if devices[m.values[id].maker], err = m.findDevice(state[name]); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	if missing := slices.Index(devices, none); missing != none {
		return fmt.Errorf("%q has no device", m.stateName(missing))
	}
	return nil
}

func (m *model) stateName(site int) string { return m.problem.Values[m.outputs.at(site)[0]].Name }

func (m *model) decodeStreamed(names map[string][]string) ([]bool, error) {
	streamed := make([]bool, len(m.values)*m.devices)
	for _, deviceName := range slices.Sorted(maps.Keys(names)) {
		device, err := m.findDevice(deviceName)
		if err != nil {
			return nil, err
		}
		for _, name := range names[deviceName] {
			id, known := m.valueIndex[name]
			if !known || !m.values[id].streamable {
				return nil, fmt.Errorf("%q is not a streamable constant", name)
			}
			streamed[m.slot(id, device)] = true
		}
	}
	return streamed, nil
}

// hint reads what it can from a plan that may be for another version of the problem.
func (m *model) hint(plan *Plan) choice {
	c := choice{device: filled(m.sites, none)}
	for _, region := range plan.Regions {
		device, _ := m.findDevice(region.Device)
		for _, name := range region.Nodes {
			if site, known := m.siteIndex[name]; known {
				c.device[site] = device
			}
		}
	}
	for site := m.nodes; site < m.sites; site++ {
		c.device[site], _ = m.findDevice(plan.State[m.stateName(site)])
	}
	c.streamed, _ = m.decodeStreamed(plan.Streamed)
	return c
}
