package placement

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A search holds the best layouts found so far, and the branches that might hold better ones.
type search struct {
	*model
	allowed domain
	work    *budget
	order   []int

	wanted int       // how many layouts to keep
	best   []*layout // best first, with distinct devices

	relaxation  *relaxation
	branchSteps int64   // the most for one branch, whose prices may settle slowly
	tolerance   float64 // the gap at which the search stops
	branches    branches
	unsettled   int64     // the least bound of the branches that were given up
	rents       []float64 // by device, at the root
	families    func() []family
	spliced     *layout // the latest rounding, which may not fit
	roundings   int
}

// An outcome is the layouts that fit, best first, and a bound on all that do.
type outcome struct {
	layouts   []*layout
	bound     int64
	baselines baselines
}

// search finds the best layouts within a domain. The hints are starting points: they need not be legal,
// and may lack an order.
func (m *model) search(ctx context.Context, allowed domain, wanted int, steps int64, hints ...*layout) (outcome, error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return outcome{}, ctx.Err()
	}
	s := m.newSearch(ctx, allowed, wanted, steps)
	if err := m.narrow(s.allowed, s.work); err != nil {
		return outcome{}, err
	}
	result := outcome{baselines: m.baselines(allowed)}
	s.start(result.baselines, hints)
	s.branchUntil(steps - steps/8)
	s.alternate(steps)
	s.branchUntil(0)

	if errors.Is(ctx.Err(), context.Canceled) {
		return outcome{}, ctx.Err()
	}
	result.bound = s.bound()
	if closest := s.best[0]; closest.excess > 0 {
		if result.bound > m.worst {
			return outcome{}, m.memoryError(ErrImpossible, closest)
		}
		return outcome{}, m.memoryError(ErrNotFound, closest)
	}
	result.bound = min(result.bound, s.best[0].total)
	result.layouts = slices.DeleteFunc(s.best, func(l *layout) bool { return l.excess > 0 })
	return result, nil
}

func (m *model) newSearch(ctx context.Context, allowed domain, wanted int, steps int64) *search {
	work := &budget{ctx: ctx, left: steps}
	s := &search{
		model: m, allowed: slices.Clone(allowed), work: work, order: m.referenceOrder(), wanted: wanted,
		relaxation: newRelaxation(m, work), unsettled: unlimited, families: sync.OnceValue(m.findFamilies),
		branchSteps: max(steps/8, defaultStepsPerItem*3/4*int64(m.size())),
	}
	if steps <= defaultStepsPerItem*int64(m.size()) { // enough for only a few branches, which would prove nothing
		s.tolerance = 2e-4
	}
	return s
}

func (s *search) start(b baselines, hints []*layout) {
	// The host comes first, so that it wins a tie.
	for _, l := range []*layout{b.hostOnly, b.firstFit, b.lastFit, b.cheapestOp} {
		if l != nil && (s.admits(s.allowed, l.device) || l.excess > 0) {
			s.offer(l)
		}
	}
	if s.best[0].excess > 0 {
		hints = append(slices.Clip(hints), &layout{choice: choice{make([]int, s.sites), s.streamEverything()}})
	}
	for _, hint := range hints {
		legal := s.admits(s.allowed, hint.device)
		if legal && hint.order != nil {
			s.offer(s.measure(hint.choice, hint.order))
		}
		if !legal || !s.try(hint.choice, s.order) {
			s.try(s.repair(s.allowed, s.order, hint.choice), s.order)
		}
	}
	s.branches.add(&branch{bound: s.cheapestCandidates(s.allowed), start: &master{}})
}

// bound holds for every plan that has not been seen.
func (s *search) bound() int64 {
	if s.branches.Len() == 0 {
		return s.unsettled
	}
	return min(s.unsettled, s.branches.open[0].bound)
}

// gap is the share of the cutoff that a plan not yet seen might save.
func (s *search) gap() float64 { return max(0, 1-float64(s.bound())/float64(s.cutoff())) }

// cutoff is the total that a layout must be under to be of interest.
func (s *search) cutoff() int64 {
	if len(s.best) < s.wanted || s.best[s.wanted-1].excess > 0 {
		return s.worst + 1
	}
	return s.best[s.wanted-1].total
}

// try orders a choice and offers it. It reports false if the choice was worth a try but did not fit.
func (s *search) try(c choice, reference []int) bool {
	s.work.spend(s.size())
	if s.choiceCost(c) >= s.cutoff() {
		return true
	}
	l, orders := s.arrange(c, reference)
	s.work.spend(s.size() * (1 + orders*s.devices))
	s.offer(l)
	return l.excess == 0
}

// offer keeps a layout if it is among the best.
func (s *search) offer(l *layout) {
	if len(s.best) == s.wanted && !l.better(s.best[s.wanted-1]) {
		return
	}
	if twin := s.find(l.device); twin != none {
		if !l.better(s.best[twin]) {
			return
		}
		s.best = slices.Delete(s.best, twin, twin+1)
	}
	rank := slices.IndexFunc(s.best, l.better)
	if rank == none {
		rank = len(s.best)
	}
	s.best = slices.Insert(s.best, rank, l)
	s.best = s.best[:min(len(s.best), s.wanted)]
}

func (s *search) find(devices []int) int {
	s.work.spend(len(s.best))
	return slices.IndexFunc(s.best, func(l *layout) bool { return slices.Equal(l.device, devices) })
}
