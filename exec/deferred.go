package exec

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/ir"
)

// resolver runs deferred nodes, each as a small schedule of its own.
type resolver struct {
	resolve func(ctx context.Context, n *ir.Node, in []*ir.Tensor) (*Schedule, bool, error)
	// host is a second session on the host: the first one's arena is in use while a deferred node runs.
	host   *device
	runner runner
	last   map[string]*resolved // by node name
}

type resolved struct {
	*loaded
	node     *ir.Node
	reusable bool
}

func (r *resolver) run(ctx context.Context, n *ir.Node, in []*Buffer) ([]*Buffer, error) {
	last := r.last[n.Name]
	if last == nil || last.node != n || !last.reusable || !last.takes(in) {
		if err := r.load(ctx, n, in); err != nil {
			return nil, err
		}
	}
	out := make([]*Buffer, len(n.Outputs))
	for i := range out {
		out[i] = &Buffer{}
	}
	if err := r.runner.run(ctx, r.last[n.Name].loaded, in, out); err != nil {
		return nil, fmt.Errorf("node %q: %w", n.Name, err)
	}
	return out, nil
}

// load replaces the node's last schedule. The old one is closed second, so that their weights stay packed.
func (r *resolver) load(ctx context.Context, n *ir.Node, in []*Buffer) error {
	tensors := make([]*ir.Tensor, len(in))
	for i, b := range in {
		tensors[i] = &ir.Tensor{Type: b.typ, Data: b.host}
	}
	schedule, reusable, err := r.resolve(ctx, n, tensors)
	if err != nil {
		return err
	}
	l, err := load(ctx, schedule, []*device{r.host})
	if err != nil {
		return err
	}
	old := r.last[n.Name]
	r.last[n.Name] = &resolved{l, n, reusable}
	if old == nil {
		return nil
	}
	return old.close()
}

func (r *resolver) close() error {
	var err error
	for _, last := range r.last {
		err = errors.Join(err, last.close())
	}
	clear(r.last)
	return errors.Join(err, r.host.close())
}
