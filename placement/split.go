package placement

import (
	"math"
	"slices"
)

// A branch is split where its mix is furthest from being a plan. Any split is right as long as its two decisions cover
// all plans; a good one raises the bound on both sides. Models repeat their layers, so ruling out one node only moves
// the doubt to its twin. The first two kinds of split speak of all twins at once.

// A decision narrows the plans of a branch: a domain, and the least peaks and quotas of the relaxation.
type decision func(allowed domain, r *relaxation)

// A split is two decisions, of which the second is the more promising.
type split []decision

const (
	// worthwhile is the share of a branch's gap that must be at stake in a split on a peak or a count.
	worthwhile = 0.03
	mostQuotas = 32
)

// chooseSplit returns nil if every site is decided.
func (s *search) chooseSplit(allowed domain, solved *master, gap int64) split {
	rents := solved.rents(s.devices)
	s.work.spend(2 * s.sites * s.devices * len(solved.mix.columns))
	if halves := s.splitPeak(solved.mix, rents, worthwhile*float64(gap)); halves != nil {
		return halves
	}
	if halves := s.splitCount(solved.mix, rents, worthwhile*float64(gap)); halves != nil {
		return halves
	}
	return s.splitSite(allowed, solved.mix, slices.Max(rents))
}

// splitPeak finds a footprint that the mix has on a device only in part, and so pays for only in part. Either no node
// with such a footprint runs there, or room for it is lost in full.
func (s *search) splitPeak(x mix, rents []float64, highest float64) (halves split) {
	footprint := s.relaxation.footprint
	for device, rent := range rents {
		largest, counted := int64(0), float64(s.relaxation.leastPeak[device])
		for node := 0; rent > 0 && node < s.nodes; node++ {
			if share, bytes := x.share(node, device), footprint[s.slot(node, device)]; share > 0 {
				largest, counted = max(largest, bytes), max(counted, share*float64(bytes))
			}
		}
		unpaid := float64(largest) - counted
		if unpaid < 1 || rent*unpaid <= highest {
			continue
		}
		highest = rent * unpaid
		threshold := largest
		for slot := device; slot < len(footprint); slot += s.devices {
			if float64(footprint[slot]) > counted+float64(unpaid/2) {
				threshold = min(threshold, footprint[slot])
			}
		}
		halves = split{
			func(allowed domain, r *relaxation) {
				for slot := device; slot < len(allowed); slot += r.devices {
					allowed[slot] = allowed[slot] && r.footprint[slot] < threshold
				}
			},
			func(_ domain, r *relaxation) { r.leastPeak[device] = max(r.leastPeak[device], threshold) },
		}
	}
	return halves
}

// splitCount finds a family of which the mix has a fractional number on a device, and rounds that number both ways.
func (s *search) splitCount(x mix, rents []float64, highest float64) (halves split) {
	for device, rent := range rents {
		if rent == 0 || len(s.relaxation.quotas) == mostQuotas {
			continue
		}
		for _, family := range s.families() {
			var count float64
			for _, node := range family {
				count += x.share(node, device)
			}
			whole, part := math.Modf(count)
			doubt := min(part, 1-part)
			score := doubt * rent * float64(s.weightBytes(family[0]))
			if doubt < 1e-6 || score <= highest {
				continue
			}
			highest, halves = score, siteSplit(family[0], device)
			if len(family) > 1 {
				halves = split{quota(family, device, +1, int64(whole)), quota(family, device, -1, -int64(whole)-1)}
			}
		}
	}
	return halves
}

func quota(nodes []int, device int, sign, most int64) decision {
	u := &rule{kind: quotaRule, device: device, nodes: nodes, sign: sign, quota: most}
	return func(_ domain, r *relaxation) { r.quotas = append(r.quotas, u) }
}

// findFamilies groups the nodes that have weights by the size of those.
func (m *model) findFamilies() (families [][]int) {
	index := make(map[int64]int)
	for node := range m.nodes {
		if bytes := m.weightBytes(node); bytes > 0 {
			if _, known := index[bytes]; !known {
				index[bytes], families = len(families), append(families, nil)
			}
			families[index[bytes]] = append(families[index[bytes]], node)
		}
	}
	return families
}

// weightBytes is the size of the constants that only one site reads.
func (m *model) weightBytes(site int) (bytes int64) {
	for _, id := range m.inputs.at(site) {
		if m.values[id].constant && m.private(id) {
			bytes += m.values[id].bytes
		}
	}
	return bytes
}

// splitSite finds the site on which the mix is most divided, weighted by what is at stake.
// If the mix is of one mind it takes the weightiest site that still has a choice.
func (s *search) splitSite(allowed domain, x mix, rent float64) split {
	shares := make([]float64, s.devices)
	chosen, favourite, highest := none, none, -1.0
	for site := range s.sites {
		if s.only(allowed, site) != none {
			continue
		}
		for device := range shares {
			shares[device] = x.share(site, device)
		}
		most := slices.Max(shares)
		if score := (max(0, 1-most) + 1e-9) * s.stake(site, rent); score > highest {
			chosen, favourite, highest = site, slices.Index(shares, most), score
		}
	}
	if chosen == none {
		return nil
	}
	return siteSplit(chosen, favourite)
}

func siteSplit(site, device int) split {
	return split{
		func(allowed domain, r *relaxation) { allowed[r.slot(site, device)] = false },
		func(allowed domain, r *relaxation) {
			for other := range r.devices {
				allowed[r.slot(site, other)] = allowed[r.slot(site, other)] && other == device
			}
		},
	}
}

// stake estimates how much the device of a site matters.
func (m *model) stake(site int, rent float64) float64 {
	costs := m.cost[m.slot(site, 0):m.slot(site+1, 0)]
	stake := float64(slices.Max(costs)-slices.Min(costs)) + 1
	for _, ids := range m.touched(site) {
		for _, id := range ids {
			v := &m.values[id]
			if stake += float64(m.copyCost(v, host, m.devices-1, false)); v.constant || v.carrier != none {
				stake += float64(rent * float64(v.bytes))
			}
		}
	}
	return stake
}
