package placement

import (
	"cmp"
	"container/heap"
	"slices"
)

// Branching splits the plans in two (split.go), and bounds each half with the relaxation. A half whose bound reaches the
// cutoff holds nothing of interest. One in which every site is decided is settled by sequence.go. The open half with the
// lowest bound goes first, so that bound holds for every plan not yet seen, and rises as the search goes on.

// A branch is the plans that agree with a chain of decisions.
type branch struct {
	parent   *branch // nil at the root
	decision decision
	bound    int64
	serial   int
	start    *master // the parent's columns and rules
}

// branches is a heap. Of equal bounds the newest goes first, which dives towards a plan.
type branches struct {
	open   []*branch
	opened int
}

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

func (b *branches) add(next *branch) {
	b.opened++
	next.serial = b.opened
	heap.Push(b, next)
}

// finished reports whether no open branch can hold a plan of interest, or the gap is not worth closing.
func (s *search) finished() bool {
	return s.branches.Len() == 0 || s.branches.open[0].bound >= s.cutoff() || s.gap() < s.tolerance
}

// branchUntil explores until the search is finished or only the given number of steps is left.
func (s *search) branchUntil(left int64) {
	for !s.finished() && s.work.left > left {
		s.explore(heap.Pop(&s.branches).(*branch))
	}
}

const (
	spareInBranch = 8  // idle columns and rules that a branch hands down
	spareInMaster = 24 // and that a master keeps when it has grown
)

func (s *search) explore(b *branch) {
	if !s.enter(b) {
		return
	}
	s.work.spend(s.sites * len(b.start.columns) / 2)
	legal := func(j int) bool { return s.relaxation.covers(b.start.columns[j]) }
	solved := s.raiseBound(b, b.start.subset(func(int) bool { return true }, legal))
	if b.bound >= s.cutoff() {
		return
	}
	if solved.mix.columns == nil { // out of steps before the first cut
		s.branches.add(b)
		return
	}
	if b.start = nil; b.parent == nil {
		s.rents = solved.rents(s.devices)
	}
	s.round(solved, b.parent == nil)
	halves := s.chooseSplit(solved, s.cutoff()-b.bound)
	if halves == nil {
		s.settle(b, solved.mix.columns[0].device)
		return
	}
	start := solved.trimmed(spareInBranch)
	for _, half := range halves {
		s.branches.add(&branch{parent: b, decision: half, bound: b.bound, start: start})
	}
}

// raiseBound cuts at better and better prices, until the bound reaches the cutoff or can rise little more.
func (s *search) raiseBound(b *branch, program *master) *master {
	mostCuts := 8 + min(s.sites, 40) // rounding might keep the prices from settling
	if b.parent == nil {
		mostCuts *= 8
	}
	var highest int64
	stop := max(0, s.work.left-s.branchSteps)
	for cuts := 0; b.bound < s.cutoff() && s.reprice(b, program) && s.work.left > stop && cuts < mostCuts; cuts++ {
		weights := program.weights
		if cuts%4 != 0 && cuts > 4 {
			weights = program.smoothed()
		}
		c, bound := s.relaxation.solve(program.rules, weights)
		if c == nil {
			break
		}
		if b.bound = max(b.bound, bound); bound >= highest {
			program.center, highest = slices.Clone(weights), bound
		}
		s.tryColumn(c)
		if max(len(program.columns), len(program.rules))-len(program.mix.columns) > 2*spareInMaster {
			program = program.trimmed(spareInMaster)
		}
		program.addColumn(s.relaxation, c)
	}
	return program
}

// reprice solves a master with the rules that its mix breaks, and reports whether another cut is worth making.
func (s *search) reprice(b *branch, program *master) bool {
	if len(program.columns) == 0 {
		return true
	}
	r := s.relaxation
	if program.solve(r); s.nodes == 0 {
		return false
	}
	if !program.addBrokenRules(r) {
		if !s.closeEnough(b, program.ceiling) {
			return true
		}
		if !program.addBrokenBridges(r) {
			return false
		}
	}
	program.solve(r)
	return true
}

// closeEnough reports whether better prices would gain too little, next to what it takes to close the branch.
// The root is held to more, since on a large graph there may be no time for another branch.
func (s *search) closeEnough(b *branch, ceiling float64) bool {
	distance := min(s.cutoff()-b.bound, b.bound/16)
	if b.parent == nil {
		distance = min(distance, b.bound/256)
	}
	return ceiling-float64(b.bound) < max(0.01, 1e-12*ceiling, float64(distance)/32)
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
