package cpu

import (
	"context"
	"time"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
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
	m, timings, byNode := p.session.machine, make([]exec.Timing, len(r.nodes)), map[*ir.Node]*exec.Timing{}
	for i, n := range r.nodes {
		timings[i] = exec.Timing{
			Node: n.Node, Variant: m.describeVariant(n.variant), Metrics: map[string]float64{"tasks": 0, "units": 0, "threads": 1},
		}
		byNode[n.Node] = &timings[i]
	}
	for i, s := range r.steps {
		t := byNode[s.node]
		if s.partner != nil {
			times[i] /= 2
			byNode[s.partner].Time += times[i]
		}
		if t.Time += times[i]; s.adapts {
			t.Adapting += times[i]
		}
		if j, ok := s.task.(job); ok {
			t.Metrics["units"] += float64(j.units)
			t.Metrics["threads"] = max(t.Metrics["threads"], float64(j.width(m)))
		}
		t.Metrics["tasks"]++
	}
	return timings, nil
}
