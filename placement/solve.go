package placement

import (
	"context"
	"fmt"
)

// Solve returns the cheapest legal plan that it finds, with a lower bound on all others.
//
// The same problem and options give the same plan. If the context's deadline passes, Solve returns the best plan so far
// and its bound; if the context is canceled, it returns the context's error. A malformed problem gives an [ErrInvalid],
// and one that does not fit in memory a [MemoryError].
func Solve(ctx context.Context, problem *Problem, options ...Option) (*Plan, error) {
	m, s, err := prepare(problem, options)
	if err != nil {
		return nil, err
	}
	var hints []*layout
	var previous *Plan
	if s.previous != nil {
		hint, priced, illegal := m.price(s.previous)
		if previous = priced; illegal != nil {
			hint = &layout{choice: m.hint(s.previous)}
		}
		hints = append(hints, hint)
	}
	found, err := m.search(ctx, m.legal, 1, *s.steps, hints...)
	if err != nil {
		return nil, m.leastShortfall(ctx, err, *s.steps)
	}

	best, held := found.layouts[0], HeldByMargin
	least := best.total
	if onHost := found.baselines.hostOnly; onHost != nil && onHost.excess == 0 && s.margin.holds(onHost.total, least) {
		best = onHost
	}
	plan := previous
	if previous != nil && s.loyalty.holds(previous.Total, best.total) {
		held = HeldByPrevious
	} else if plan, err = m.encode(best); err != nil {
		return nil, err
	}
	if plan.Total > least {
		plan.Held = held
	}
	found.annotate(plan)
	return plan, nil
}

// Best returns up to count plans, cheapest first, that differ in the device of some node or carried pair.
// Each has the bound on all plans. It applies no margin and keeps no previous plan.
func Best(ctx context.Context, problem *Problem, count int, options ...Option) ([]*Plan, error) {
	if count < 1 {
		return nil, fmt.Errorf("%w count of plans: %d is below 1", ErrInvalid, count)
	}
	m, s, err := prepare(problem, options)
	if err != nil {
		return nil, err
	}
	found, err := m.search(ctx, m.legal, count, *s.steps)
	if err != nil {
		return nil, m.leastShortfall(ctx, err, *s.steps)
	}
	plans := make([]*Plan, len(found.layouts))
	for i, l := range found.layouts {
		if plans[i], err = m.encode(l); err != nil {
			return nil, err
		}
		found.annotate(plans[i])
	}
	return plans, nil
}

func (o outcome) annotate(plan *Plan) {
	plan.setBound(o.bound)
	plan.Baselines = o.baselines.totals()
}
