package placement

import "slices"

// A scope is the plans of one branch.
type scope struct {
	allowed domain
	quotas  []*rule
	// By device, a height that some node there reaches, and one that none does.
	leastHeight, heightCap []int64
}

// A decision narrows a scope.
type decision func(*scope)

func (m *model) newScope(allowed domain) scope {
	return scope{
		allowed: slices.Clone(allowed), leastHeight: make([]int64, m.devices), heightCap: filled[int64](m.devices, unlimited),
	}
}

// enter gives the relaxation the scope of a branch. It reports false if that plainly holds no plan.
func (s *search) enter(b *branch) bool {
	within := &s.relaxation.scope
	for *within = s.newScope(s.allowed); b.parent != nil; b = b.parent {
		b.decision(within)
	}
	s.work.spend(len(within.allowed) + 256)
	for slot, bytes := range s.relaxation.footprint {
		within.allowed[slot] = within.allowed[slot] && bytes < within.heightCap[slot%s.devices]
	}
	for devices := range slices.Chunk(within.allowed, s.devices) {
		if !slices.Contains(devices, true) {
			return false
		}
	}
	return s.narrow(within.allowed, s.work) == nil
}

// covers reports whether a cut within the present scope could give a column.
func (r *relaxation) covers(c *column) bool {
	if !r.admits(r.allowed, c.device) {
		return false
	}
	for node := 0; node < r.nodes && c.streamed != nil; node++ {
		if device := c.device[node]; r.height(c, node, device) >= r.heightCap[device] {
			return false
		}
	}
	return true
}

func (m *model) admits(allowed domain, devices []int) bool {
	for site, device := range devices {
		if device == none || !allowed[m.slot(site, device)] {
			return false
		}
	}
	return true
}
