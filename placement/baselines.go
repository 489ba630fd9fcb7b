package placement

import "slices"

// baselines holds the layout of each simple rule, which may not fit.
type baselines struct{ hostOnly, firstFit, lastFit, cheapestOp *layout }

func (m *model) baselines(allowed domain) baselines {
	order := m.dependencyOrder()
	backward := slices.Clone(order)
	slices.Reverse(backward)
	arranged := func(c choice) *layout {
		l, _ := m.arrange(c, order)
		return l
	}
	b := baselines{firstFit: arranged(m.fillInTurn(allowed, order))}
	if b.lastFit = b.firstFit; m.limited() {
		b.lastFit = arranged(m.fillInTurn(allowed, backward))
	}
	cheapest := make([]int, m.sites)
	everyOnHost := true
	for site := range m.sites {
		everyOnHost = everyOnHost && allowed[m.slot(site, host)]
		if cheapest[site] = m.cheapest(allowed, site); site >= m.nodes {
			cheapest[site] = cheapest[m.values[m.inputs.at(site)[0]].maker]
		}
	}
	b.cheapestOp = arranged(choice{device: cheapest})
	if everyOnHost {
		b.hostOnly = m.measure(choice{device: make([]int, m.sites)}, order)
	}
	return b
}

func (b baselines) totals() Baselines {
	total := func(l *layout) *int64 {
		if l == nil || l.excess > 0 {
			return nil
		}
		return new(l.total)
	}
	return Baselines{total(b.hostOnly), total(b.firstFit), total(b.lastFit), total(b.cheapestOp)}
}

// fillInTurn gives each site the first accelerator that can run it, and closes one at its first overflow.
func (m *model) fillInTurn(allowed domain, order []int) choice {
	closed := make([]bool, m.devices)
	return m.fit(allowed, order, nil, func(t *tally, site int) int {
		for device := host + 1; device < m.devices; device++ {
			if allowed[m.slot(site, device)] && !closed[device] {
				if closed[device] = !t.fits(site, device); !closed[device] {
					return device
				}
			}
		}
		return t.refuge(allowed, site, closed)
	})
}
