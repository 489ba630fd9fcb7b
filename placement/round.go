package placement

import "slices"

// A mix fits in memory on average, though none of its columns may. Rounding follows each column for a stretch of the
// order that holds its share of the contested bytes. That keeps the average and adds only a few seams, whose cost does
// not grow with the graph, so the larger a problem is, the closer this comes to the bound.

// round offers the plans that a master's mix suggests. If it is thorough and the result overfills a device, it asks for
// a mix that leaves that much more room.
func (s *search) round(program *master, thorough bool) {
	if !s.limited() && !s.relaxation.crowded() {
		return
	}
	s.roundings++
	order := slices.Clone(s.order)
	if s.roundings%2 == 0 {
		slices.Reverse(order)
	}
	tighter := *program
	tighter.headroom = make(map[int]float64)
	for attempt := range 6 {
		s.work.spend(8 * s.size())
		spliced := s.splice(tighter.mix, order)
		s.spliced = &layout{choice: spliced, order: s.order}
		if s.relaxation.crowded() {
			s.try(s.gather(order, spliced), s.order)
		}
		if s.try(spliced, s.order) {
			return
		}
		if s.try(s.repair(s.relaxation.allowed, order, spliced), s.order); !thorough {
			return
		}
		for device, limit := range s.limit {
			if over := s.peak(spliced, s.order, device) - limit; over > 0 {
				tighter.headroom[device] += float64(over << (attempt / 2))
			}
		}
		tighter.solve(s.relaxation)
	}
}

// gather keeps each site in its wing, but stays on one device of the wing for as long as that has room. The relaxation
// sees no cost in going back and forth between them.
func (s *search) gather(order []int, wanted choice) choice {
	r := s.relaxation
	turn := make([]int, len(r.wings)) // by wing, the index of the device in use
	closed := make([]bool, s.devices)
	return s.fit(r.allowed, order, wanted.streamed, func(t *tally, site int) int {
		wing := r.wing[wanted.device[site]]
		if wing == none {
			return host
		}
		for range r.wings[wing] {
			if device := r.wings[wing][turn[wing]]; r.allowed[s.slot(site, device)] && t.fits(site, device) {
				return device
			}
			turn[wing] = (turn[wing] + 1) % len(r.wings[wing])
		}
		return t.refuge(r.allowed, site, closed)
	})
}

func (m *model) splice(x mix, order []int) choice {
	contested := make([]float64, m.nodes)
	var total float64
	for node := range contested {
		contested[node] = m.contestedBytes(x, node)
		total += contested[node]
	}
	spliced := choice{device: slices.Clone(x.columns[0].device)}
	current, left := 0, x.weights[0]*total
	for _, node := range order {
		for left < contested[node]/2 && current+1 < len(x.columns) {
			current++
			left += float64(x.weights[current] * total)
		}
		left -= contested[node]
		m.follow(&spliced, x.columns[current].choice, node)
	}
	return spliced
}

// contestedBytes is a node's share of the constants and state that the columns do not all keep in one place.
func (m *model) contestedBytes(x mix, node int) float64 {
	var bytes float64
	first := x.columns[0]
	for _, id := range m.inputs.at(node) {
		v, slot := &m.values[id], m.slot(id, first.device[node])
		differs := func(c *column) bool {
			return c.device[node] != first.device[node] || c.streams(slot) != first.streams(slot)
		}
		if (v.constant || v.carrier != none) && slices.ContainsFunc(x.columns, differs) {
			bytes += float64(v.bytes) / float64(len(m.readers.at(id)))
		}
	}
	return bytes
}

// follow copies what one choice decides about a node: its device, its streamed inputs and its state.
func (m *model) follow(c *choice, leader choice, node int) {
	c.device[node] = leader.device[node]
	m.eachPair(node, func(pair int) { c.device[pair] = leader.device[pair] })
	for _, id := range m.inputs.at(node) {
		if slot := m.slot(id, c.device[node]); leader.streams(slot) {
			if c.streamed == nil {
				c.streamed = make([]bool, len(leader.streamed))
			}
			c.streamed[slot] = true
		}
	}
}
