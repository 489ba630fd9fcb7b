package placement

import (
	"cmp"
	"container/heap"
	"slices"
)

// Branching splits the plans in two, by whether one site takes one device, and bounds each half with the relaxation.
// A half whose bound reaches the cutoff holds nothing of interest. One in which every site is decided is settled by
// sequence.go. The open half with the lowest bound goes first, so that bound holds for every plan not yet seen, and
// rises as the search goes on.

// A branch is the plans that agree with a chain of decisions.
type branch struct {
	decision *decision
	bound    int64
	serial   int
	parent   *master // its columns and rules are a head start
}

type decision struct {
	earlier      *decision
	site, device int
	takes        bool
}

// branches is a heap. Of equal bounds the newest goes first, which dives towards a plan.
type branches struct{ open []*branch }

func (b *branches) Len() int      { return len(b.open) }
func (b *branches) Swap(i, j int) { b.open[i], b.open[j] = b.open[j], b.open[i] }
func (b *branches) Push(item any) { b.open = append(b.open, item.(*branch)) }

func (b *branches) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(b.open[i].bound, b.open[j].bound), cmp.Compare(b.open[j].serial, b.open[i].serial)) < 0
}

func (b *branches) Pop() any {
	last := b.open[len(b.open)-1]
	b.open = b.open[:len(b.open)-1]
	return last
}

func (s *search) open(b *branch) {
	s.serial++
	b.serial = s.serial
	heap.Push(&s.branches, b)
}

// finished reports whether no open branch can hold a plan of interest.
func (s *search) finished() bool {
	return s.branches.Len() == 0 || s.branches.open[0].bound >= s.cutoff()
}

// branchUntil explores until the search is finished or only the given number of steps is left.
func (s *search) branchUntil(left int64) {
	for !s.finished() && s.work.left > left {
		s.explore(heap.Pop(&s.branches).(*branch))
	}
}

func (s *search) explore(b *branch) {
	allowed := slices.Clone(s.allowed)
	for d := b.decision; d != nil; d = d.earlier {
		for device := range s.devices {
			if (device == d.device) != d.takes {
				allowed[s.slot(d.site, device)] = false
			}
		}
	}
	s.work.spend(len(allowed) + 256)
	if !s.everySiteHasDevice(allowed) || s.narrow(allowed, s.work) != nil {
		return
	}
	prices := b.parent.trimmed(spareInBranch, func(c *column) bool { return s.admits(allowed, c.device) })
	s.work.spend(s.sites * len(b.parent.columns) / 2)
	prices = s.raiseBound(b, allowed, prices)
	if b.bound >= s.cutoff() {
		return
	}
	if prices.mix.columns == nil { // out of steps before the first cut
		s.open(b)
		return
	}
	if b.decision == nil {
		s.root = prices
	}
	s.round(allowed, prices.mix)
	site, device := s.mostDoubtful(allowed, prices)
	if site == none {
		s.settle(b, prices.mix.columns[0].device)
		return
	}
	prices = prices.trimmed(spareInBranch, func(*column) bool { return true })
	prices.mix.columns = prices.columns
	for _, takes := range []bool{false, true} {
		s.open(&branch{decision: &decision{b.decision, site, device, takes}, bound: b.bound, parent: prices})
	}
}

func (m *model) everySiteHasDevice(allowed domain) bool {
	for site := range m.sites {
		if !slices.Contains(allowed[m.slot(site, 0):m.slot(site+1, 0)], true) {
			return false
		}
	}
	return true
}

func (m *model) admits(allowed domain, devices []int) bool {
	for site, device := range devices {
		if !allowed[m.slot(site, device)] {
			return false
		}
	}
	return true
}

const (
	spareInBranch = 8  // idle columns and rules that a branch hands down
	spareInMaster = 24 // and that a master keeps when it has grown
)

// raiseBound cuts at better and better prices, until the bound reaches the cutoff or can rise little more.
func (s *search) raiseBound(b *branch, allowed domain, prices *master) *master {
	for cuts := 0; b.bound < s.cutoff(); cuts++ {
		if len(prices.columns) > 0 {
			prices.solve(s.relaxation, s.work)
			if prices.addBrokenRules(s.relaxation, s.work) {
				prices.solve(s.relaxation, s.work)
			} else if s.closeEnough(b, prices.ceiling) {
				break
			}
		}
		if s.work.left <= 0 || cuts > s.mostCuts(b) {
			break
		}
		s.prices.set(s.relaxation, prices.rules, prices.weights)
		c, bound := s.relaxation.solve(allowed, s.prices, s.work)
		if c == nil {
			break
		}
		b.bound = max(b.bound, bound)
		s.tryColumn(c)
		if len(prices.columns)-len(prices.mix.columns) > 2*spareInMaster {
			prices = prices.trimmed(spareInMaster, func(*column) bool { return true })
		}
		prices.addColumn(s.relaxation, c, s.work)
	}
	return prices
}

// closeEnough reports whether better prices would gain too little, next to what it takes to close the branch.
func (s *search) closeEnough(b *branch, ceiling float64) bool {
	gain := ceiling - float64(b.bound)
	return gain < 0.01+float64(1e-12*ceiling) || gain < float64(min(s.cutoff()-b.bound, b.bound/16))/32
}

// mostCuts guards against prices that rounding keeps from settling.
func (s *search) mostCuts(b *branch) int {
	if b.decision == nil {
		return 16 + min(s.sites, 400)
	}
	return 8 + min(s.sites, 40)
}

// tryColumn offers a column as a plan, unless it is plainly too dear or too large.
func (s *search) tryColumn(c *column) {
	for device, bytes := range c.resident {
		if bytes > s.room(device) {
			return
		}
	}
	if c.cost < float64(s.cutoff()) {
		s.try(c.choice, s.order)
	}
}

// mostDoubtful picks the decision on which the mix is most divided, weighted by what is at stake.
// If the mix is of one mind it picks the weightiest site that still has a choice, and none if there is no such site.
func (s *search) mostDoubtful(allowed domain, prices *master) (site, device int) {
	site, device = none, none
	share := make([]float64, s.devices)
	highest := -1.0
	for candidate := range s.sites {
		if s.only(allowed, candidate) != none {
			continue
		}
		clear(share)
		for i, c := range prices.mix.columns {
			share[c.device[candidate]] += prices.mix.weights[i]
		}
		most := slices.Max(share)
		if score := (max(0, 1-most) + 1e-9) * s.stake[candidate]; score > highest {
			site, device, highest = candidate, slices.Index(share, most), score
		}
	}
	s.work.spend(s.sites * (s.devices + len(prices.mix.columns)))
	return site, device
}

// stakes estimates for each site how much its device matters.
func (m *model) stakes() []float64 {
	stakes := make([]float64, m.sites)
	for site := range stakes {
		costs := m.cost[m.slot(site, 0):m.slot(site+1, 0)]
		stakes[site] = float64(slices.Max(costs)-slices.Min(costs)) + 1
		for _, ids := range m.touched(site) {
			for _, id := range ids {
				stakes[site] += float64(m.copyCost(&m.values[id], host, m.devices-1, false))
			}
		}
	}
	return stakes
}

// settle closes a branch in which every site has its device.
func (s *search) settle(b *branch, devices []int) {
	cutoff := s.cutoff()
	if known := s.find(devices); known != none && s.best[known].excess == 0 {
		cutoff = s.best[known].total
	}
	if b.bound >= cutoff {
		return
	}
	best, complete := s.sequence(devices, cutoff, s.work)
	if best != nil {
		s.offer(best)
	}
	if !complete {
		s.unsettled = min(s.unsettled, b.bound)
	}
}
