package placement

import (
	"math"
	"slices"
)

// A branch is split where its mix is furthest from being a plan. Any split is right as long as its two decisions cover
// all plans; a good one raises the bound on both sides. Models repeat their layers, so ruling out one node only moves
// the doubt to its twin. The first two kinds of split speak of all twins at once.

// A split is two decisions, of which the second is the more promising.
type split []decision

const (
	// worthwhile is the share of a branch's gap that must be at stake in a split on a height or a count.
	worthwhile = 0.03
	mostQuotas = 32
)

// chooseSplit returns nil if every site is decided, and the mix has no doubt about heights or counts.
func (s *search) chooseSplit(solved *master, gap int64) split {
	x, rents := solved.mix, solved.rents(s.devices)
	s.work.spend(2 * s.sites * s.devices * len(x.columns))
	onSite, divided := s.splitSite(x, slices.Max(rents))
	leastStake := worthwhile * float64(gap)
	if !divided {
		leastStake /= 64
	}
	if halves := s.splitHeight(x, rents, leastStake); halves != nil {
		return halves
	}
	if halves := s.splitCount(x, rents, leastStake); halves != nil {
		return halves
	}
	return onSite
}

// splitHeight finds a height that the mix has on a device only in part, and so pays for only in part. Either no node
// there is that high, or room for one is lost in full.
func (s *search) splitHeight(x mix, rents []float64, highest float64) (halves split) {
	r := s.relaxation
	for device, rent := range rents {
		largest, counted := int64(0), float64(r.leastHeight[device])
		for node := 0; rent > 0 && node < s.nodes; node++ {
			var mean float64
			for i, c := range x.columns {
				height := r.height(c, node, device)
				largest, mean = max(largest, height), mean+float64(x.weights[i]*float64(height))
			}
			counted = max(counted, mean)
		}
		unpaid := float64(largest) - counted
		if unpaid < 1 || rent*unpaid <= highest {
			continue
		}
		highest = rent * unpaid
		threshold := min(largest, r.lowestHeightAbove(device, counted+float64(unpaid/2)))
		halves = split{
			func(within *scope) { within.heightCap[device] = min(within.heightCap[device], threshold) },
			func(within *scope) { within.leastHeight[device] = max(within.leastHeight[device], threshold) },
		}
	}
	return halves
}

// lowestHeightAbove looks among the heights that the nodes can have on a device.
func (r *relaxation) lowestHeightAbove(device int, floor float64) int64 {
	var lowest int64 = unlimited
	consider := func(height int64) {
		if float64(height) > floor {
			lowest = min(lowest, height)
		}
	}
	for node := range r.nodes {
		consider(r.footprint[r.slot(node, device)])
	}
	for id := range r.values {
		if r.values[id].streamable && r.private(id) {
			consider(r.streamedHeight(id, device))
		}
	}
	return lowest
}

// splitCount finds a family of which the mix keeps a fractional number on a device, and rounds that number both ways.
func (s *search) splitCount(x mix, rents []float64, highest float64) (halves split) {
	for device, rent := range rents {
		if rent == 0 || len(s.relaxation.quotas) == mostQuotas {
			continue
		}
		for _, f := range s.families() {
			count := x.usage(s.relaxation, &rule{kind: quotaRule, device: device, values: f.values, sign: +1})
			whole, part := math.Modf(count)
			doubt := min(part, 1-part)
			score := doubt * rent * float64(f.bytes)
			if doubt < 1e-6 || score <= highest {
				continue
			}
			highest, halves = score, s.siteSplit(s.keeper(f.values[0]), device)
			if len(f.values) > 1 || s.values[f.values[0]].streamable {
				halves = split{f.quota(device, +1, int64(whole)), f.quota(device, -1, -int64(whole)-1)}
			}
		}
	}
	return halves
}

// A family is the private constants, or the results of the carried pairs, that keep the same bytes on a device.
type family struct {
	values []int
	bytes  int64
}

func (f family) quota(device int, sign, most int64) decision {
	u := &rule{kind: quotaRule, device: device, values: f.values, sign: sign, quota: most}
	return func(within *scope) { within.quotas = append(within.quotas, u) }
}

func (m *model) findFamilies() (families []family) {
	index := make(map[int64]int) // by bytes, which are negative for state
	join := func(id int, bytes, key int64) {
		if _, known := index[key]; !known {
			index[key], families = len(families), append(families, family{bytes: bytes})
		}
		f := &families[index[key]]
		f.values = append(f.values, id)
	}
	for id := range m.values {
		if v := &m.values[id]; v.constant && v.end == none && m.private(id) {
			join(id, v.bytes, v.bytes)
		}
	}
	for site := m.nodes; site < m.sites; site++ {
		join(m.inputs.at(site)[0], m.stateBytes(site), -m.stateBytes(site))
	}
	return families
}

// splitSite finds the site on which the mix is most divided, weighted by what is at stake.
// If the mix is of one mind it takes the weightiest site that still has a choice.
func (s *search) splitSite(x mix, rent float64) (halves split, divided bool) {
	shares := make([]float64, s.devices)
	chosen, favourite, highest := none, none, -1.0
	for site := range s.sites {
		if s.only(s.relaxation.allowed, site) != none {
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
		return nil, false
	}
	return s.siteSplit(chosen, favourite), x.share(chosen, favourite) < 1-1e-6
}

func (m *model) siteSplit(site, device int) split {
	return split{
		func(within *scope) { within.allowed[m.slot(site, device)] = false },
		func(within *scope) {
			for other := range m.devices {
				within.allowed[m.slot(site, other)] = within.allowed[m.slot(site, other)] && other == device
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
