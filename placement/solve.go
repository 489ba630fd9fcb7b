package placement

import (
	"context"
	"fmt"
)

// An Option adjusts a search.
type Option func(*settings)

type settings struct {
	steps    *int64
	thrift   int64 // divides the default steps
	margin   margin
	previous *Plan
	loyalty  margin // to the previous plan
}

// A margin is the larger of a time and a share of the total.
type margin struct {
	ns    int64
	share float64
}

// holds reports whether a challenger saves too little to displace an incumbent.
func (g margin) holds(incumbent, challenger int64) bool {
	saved := incumbent - challenger
	return saved <= 0 || saved < g.ns || float64(saved) < g.share*float64(incumbent)
}

// DefaultSteps is the work that a search may do on a graph of ordinary size: a second or two.
// The default grows in proportion on very large graphs.
const DefaultSteps = 200_000_000

const defaultStepsPerItem = 1400

// WithSteps bounds the work of each search. A step takes a few nanoseconds. Unlike a deadline, a count of steps gives
// the same plan every time. With zero steps the plan is the best of the baselines.
func WithSteps(steps int64) Option { return func(s *settings) { s.steps = &steps } }

// WithMargin keeps every node on the host unless the best plan beats that by both ns and a share (0.025 for 2.5%) of
// the host's total. The default is no margin. The lower bound still speaks of all plans.
func WithMargin(ns int64, share float64) Option {
	return func(s *settings) { s.margin = margin{ns, share} }
}

// WithPrevious keeps an earlier plan, priced anew, unless the best plan beats it by both 10 µs and 5%.
// If it is no longer legal it is only a starting point. A nil plan is ignored.
func WithPrevious(plan *Plan) Option { return func(s *settings) { s.previous = plan } }

func prepare(problem *Problem, options []Option) (*model, settings, error) {
	s := settings{thrift: 1, loyalty: margin{10_000, 0.05}}
	for _, option := range options {
		option(&s)
	}
	if s.steps != nil && *s.steps < 0 {
		return nil, s, fmt.Errorf("%w option: %d steps is negative", ErrInvalid, *s.steps)
	}
	if s.margin.ns < 0 || !(s.margin.share >= 0 && s.margin.share <= 1) {
		return nil, s, fmt.Errorf("%w option: a margin is a time from 0 and a share from 0 to 1, not %d ns and %v",
			ErrInvalid, s.margin.ns, s.margin.share)
	}
	m, err := compile(problem)
	if err == nil && s.steps == nil {
		s.steps = new(max(DefaultSteps/s.thrift, defaultStepsPerItem*int64(m.size())))
	}
	return m, s, err
}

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

// hint reads what it can from a plan that may be for another version of the problem.
func (m *model) hint(plan *Plan) choice {
	c := choice{device: filled(m.sites, none)}
	for _, region := range plan.Regions {
		device, _ := m.findDevice(region.Device)
		for _, name := range region.Nodes {
			if site, known := m.siteIndex[name]; known {
				c.device[site] = device
			}
		}
	}
	for site := m.nodes; site < m.sites; site++ {
		c.device[site], _ = m.findDevice(plan.State[m.stateName(site)])
	}
	c.streamed, _ = m.decodeStreamed(plan.Streamed)
	return c
}
