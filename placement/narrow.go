package placement

// What is pinned to a device is there in every plan. That rules out candidates which cannot fit beside it, which may pin
// further nodes, and in the end may prove a problem impossible without any search.

// narrow removes the candidates that fit in no plan. It returns an error if some node is left without one.
func (m *model) narrow(allowed domain, work *budget) *MemoryError {
	// Each round is sound by itself, so a long cascade may be cut short.
	for round, changed := 0, m.limited(); changed && round < 8; round++ {
		changed = false
		for device, limit := range m.limit {
			if limit == unlimited {
				continue
			}
			removed, shortfall := m.narrowDevice(allowed, device)
			work.spend(m.size())
			if shortfall > 0 {
				return &MemoryError{ErrImpossible, m.deviceName(device), limit, shortfall, true}
			}
			changed = changed || removed
		}
	}
	return nil
}

func (m *model) narrowDevice(allowed domain, device int) (removed bool, shortfall int64) {
	resident := m.settled[device]
	counted := make([]bool, len(m.values))
	// extra returns the bytes, not yet counted, that a site keeps on the device, and those it needs only while it runs.
	extra := func(site int, count bool) (kept, passing int64) {
		for _, ids := range m.touched(site) {
			for _, id := range ids {
				switch v := &m.values[id]; {
				case counted[id] || v.settledOn(device):
				case site >= m.nodes || v.constant && !v.streamable:
					kept, counted[id] = kept+v.bytes, count
				default:
					passing += v.bytes
				}
			}
		}
		return kept, passing + m.workspace[m.slot(site, device)]
	}
	for site := range m.sites {
		if m.only(allowed, site) == device {
			kept, _ := extra(site, true)
			resident += kept
		}
	}
	shortfall = resident - m.limit[device]
	for site := range m.sites {
		if !allowed[m.slot(site, device)] {
			continue
		}
		kept, passing := extra(site, false)
		switch over := resident + kept + passing - m.limit[device]; {
		case over <= 0:
		case m.only(allowed, site) == device:
			shortfall = max(shortfall, over)
		default:
			allowed[m.slot(site, device)], removed = false, true
		}
	}
	return removed, shortfall
}
