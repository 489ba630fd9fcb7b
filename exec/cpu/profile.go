package cpu

import (
	"context"
	"time"

	"github.com/berth/berth/exec"
)

// Profile implements [exec.Profiler]. Its metrics are the node's "tasks", the "units" that they are cut into,
// and the most "threads" that one of them is offered to.
func (p *program) Profile(ctx context.Context, index int, frame *exec.Frame) ([]exec.Timing, error) {
	r, err := p.region(index)
	if err != nil {
		return nil, err
	}
	times := make([]time.Duration, len(r.steps))
	if err := p.run(ctx, r, frame, times); err != nil {
		return nil, err
	}
	m, timings, next := p.session.machine, make([]exec.Timing, len(r.nodes)), 0
	for i, n := range r.nodes {
		t := exec.Timing{Node: n.Node, Variant: m.describeVariant(n.variant)}
		tasks, units, threads := 0, 0, 1
		for ; next < len(r.steps) && r.steps[next].node == n.Node; next++ {
			if t.Time += times[next]; r.steps[next].adapts {
				t.Adapting += times[next]
			}
			if j, ok := r.steps[next].task.(job); ok {
				units, threads = units+j.units, max(threads, j.width(m))
			}
			tasks++
		}
		t.Metrics = map[string]float64{"tasks": float64(tasks), "units": float64(units), "threads": float64(threads)}
		timings[i] = t
	}
	return timings, nil
}
