package placement

import "slices"

// Fitting walks the nodes once and gives each a device that still has room. It overestimates: a value counts as live on
// a device until the last node that touches it anywhere. The baselines are made this way, and it repairs choices that
// overfill a device. What it returns is measured like any other choice.

// A tally tracks memory during one walk.
type tally struct {
	*model
	choice
	resident, live, peak []int64 // by device
	held                 []bool  // by value and device
	untouched            []int32 // by value, the nodes still to touch it
}

// fit calls choose for each site that has a choice, in the given order of the nodes.
// A carried pair comes just before the first node that touches it.
func (m *model) fit(allowed domain, order []int, streamed []bool, choose func(t *tally, site int) int) choice {
	t := &tally{
		model: m, choice: choice{filled(m.sites, none), streamed},
		resident: slices.Clone(m.settled), live: make([]int64, m.devices), peak: make([]int64, m.devices),
		held: make([]bool, len(m.values)*m.devices), untouched: make([]int32, len(m.values)),
	}
	for _, ids := range [][]int{m.inputs.items, m.outputs.items} {
		for _, id := range ids {
			t.untouched[id]++
		}
	}
	for site := range m.sites {
		if device := m.only(allowed, site); device != none {
			t.reserve(site, device)
		}
	}
	place := func(site int) {
		if t.device[site] = m.only(allowed, site); t.device[site] == none {
			t.device[site] = choose(t, site)
		}
		t.reserve(site, t.device[site])
		t.advance(site)
	}
	for _, node := range order {
		m.eachPair(node, func(pair int) {
			if t.device[pair] == none {
				place(pair)
			}
		})
		place(node)
	}
	return t.choice
}

// need returns the new bytes that a site would keep on a device, and those it would hold for a while.
func (t *tally) need(site, device int) (resident, passing int64) {
	for _, ids := range t.touched(site) {
		for _, id := range ids {
			switch v := &t.values[id]; {
			case t.held[t.slot(id, device)] || v.settledOn(device):
			case site >= t.nodes || t.stays(t.choice, id, device):
				resident += v.bytes
			default:
				passing += v.bytes
			}
		}
	}
	return resident, passing + t.workspace[t.slot(site, device)]
}

func (t *tally) fits(site, device int) bool {
	resident, passing := t.need(site, device)
	return t.resident[device]+resident+max(t.peak[device], t.live[device]+passing) <= t.limit[device]
}

// reserve books what a site keeps on a device, and room for it to run.
func (t *tally) reserve(site, device int) {
	resident, passing := t.need(site, device)
	t.resident[device] += resident
	t.peak[device] = max(t.peak[device], t.live[device]+passing)
	for _, ids := range t.touched(site) {
		for _, id := range ids {
			if site >= t.nodes || t.stays(t.choice, id, device) {
				t.held[t.slot(id, device)] = true
			}
		}
	}
}

// advance makes the passing values of a placed site live, and frees those that no other site touches.
func (t *tally) advance(site int) {
	at := t.device[site]
	for _, ids := range t.touched(site) {
		for _, id := range ids {
			if slot := t.slot(id, at); !t.held[slot] && !t.stays(t.choice, id, at) {
				t.held[slot] = true
				t.live[at] += t.values[id].bytes
			}
			if t.untouched[id]--; t.untouched[id] > 0 {
				continue
			}
			for device := range t.devices {
				if t.held[t.slot(id, device)] && !t.stays(t.choice, id, device) {
					t.live[device] -= t.values[id].bytes
				}
			}
		}
	}
}

// refuge is the cheapest device that has room for a site and is not closed, or else its cheapest of all.
func (t *tally) refuge(allowed domain, site int, closed []bool) int {
	best := none
	for device := range t.devices {
		slot := t.slot(site, device)
		cheaper := best == none || t.cost[slot] < t.cost[t.slot(site, best)]
		if cheaper && allowed[slot] && !closed[device] && t.fits(site, device) {
			best = device
		}
	}
	if best == none {
		return t.cheapest(allowed, site)
	}
	return best
}

// repair follows a choice wherever there is room.
func (m *model) repair(allowed domain, order []int, wanted choice) choice {
	closed := make([]bool, m.devices)
	return m.fit(allowed, order, wanted.streamed, func(t *tally, site int) int {
		if device := wanted.device[site]; device != none && allowed[m.slot(site, device)] && t.fits(site, device) {
			return device
		}
		return t.refuge(allowed, site, closed)
	})
}

// streamEverything marks every streamable constant, which takes the least memory.
func (m *model) streamEverything() []bool {
	streamed := make([]bool, len(m.values)*m.devices)
	for slot := range streamed {
		v := &m.values[slot/m.devices]
		streamed[slot] = v.streamable && !v.settledOn(slot%m.devices)
	}
	return streamed
}
