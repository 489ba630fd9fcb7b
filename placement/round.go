package placement

import "slices"

// A mix fits in memory on average, though none of its columns may. Rounding follows each column for a stretch of the
// order that holds its share of the contested bytes. That keeps the average and adds only a few seams, whose cost does
// not grow with the graph, so the larger a problem is, the closer this comes to the bound.

// round offers the plans that a master's mix suggests. If it is thorough and the result overfills a device, it asks for
// a mix that leaves that much more room.
func (s *search) round(prices *master, thorough bool) {
	if !s.limited() {
		return
	}
	s.roundings++
	order := slices.Clone(s.order)
	if s.roundings%2 == 0 {
		slices.Reverse(order)
	}
	tighter := *prices
	tighter.headroom = make(map[int]float64)
	for attempt := range 6 {
		s.work.spend(8 * s.size())
		spliced := s.splice(tighter.mix, order)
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
	for _, ids := range m.touched(node) {
		for _, id := range ids {
			if pair := m.values[id].carrier; pair != none {
				c.device[pair] = leader.device[pair]
			}
			if slot := m.slot(id, c.device[node]); leader.streams(slot) {
				if c.streamed == nil {
					c.streamed = make([]bool, len(leader.streamed))
				}
				c.streamed[slot] = true
			}
		}
	}
}
