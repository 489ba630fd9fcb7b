package calibrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// probe is a chain of the cheapest nodes that the provider runs, each on so many bytes.
type probe struct {
	nodes, bytes     int
	imports, exports bool
	lowering         string
}

const probeRow = 32

func (b *bench) probeProgram(p probe) (*exec.Program, error) {
	for _, link := range []func(*network, *ir.Value) *ir.Value{
		func(n *network, x *ir.Value) *ir.Value { return n.apply(core.Neg, x) },
		func(n *network, x *ir.Value) *ir.Value {
			return n.apply(core.MatMul{}, x, n.weights(probeRow/4, probeRow, probeRow))
		},
	} {
		program, err := b.program(func(n *network) {
			shape := ir.Shape{max(p.bytes/4/probeRow, 1), probeRow}
			x := n.weights(1, shape...)
			if p.imports {
				x = n.input(shape...)
			}
			for range p.nodes {
				x = link(n, x)
			}
		})
		if err != nil {
			return nil, err
		}
		if program != nil {
			region := program.Regions[0]
			if region.Lowering = p.lowering; !p.exports {
				region.Exports = nil
			}
			return program, nil
		}
	}
	return nil, fmt.Errorf("the provider runs neither Neg nor MatMul in float32: %w", errors.ErrUnsupported)
}

// probe returns the trial of p, with the median setup of a few.
func (b *bench) probe(ctx context.Context, p probe, runs int) (t trial, err error) {
	var setups []time.Duration
	for range 3 {
		program, err := b.probeProgram(p)
		if err != nil {
			return t, err
		}
		if t, err = b.try(ctx, program, runs, min(runs, 9)); err != nil {
			return t, err
		}
		setups = append(setups, t.setup)
	}
	t.setup = median(setups)
	return t, nil
}

// measureRegion tells what a region costs from what a node in it does, by a short and a long chain of tiny nodes.
func (b *bench) measureRegion(ctx context.Context) error {
	const few, more, runs = 2, 100, 41
	lowerings := []string{""}
	if tunable, ok := b.provider.(exec.Tunable); ok && len(tunable.Lowerings()) > 0 {
		lowerings = tunable.Lowerings()
	}
	// The default comes last, and stays in short and long. The one that launches node by node spends most on each.
	var short, long trial
	var launch time.Duration
	for _, lowering := range slices.Backward(lowerings) {
		var err error
		if short, err = b.probe(ctx, probe{nodes: few, lowering: lowering}, runs); err != nil {
			return err
		}
		if long, err = b.probe(ctx, probe{nodes: few + more, lowering: lowering}, runs); err != nil {
			return err
		}
		launch = max(launch, (long.submitting-short.submitting)/more)
	}
	b.Device.Launch = int64(launch)
	node := max(long.run-short.run, 0) / more
	b.profiling = max((long.profiled()-short.profiled())/more-node, 0)
	b.nodeCompile = max(long.setup-short.setup, 0) / more

	fixed := max(short.run-few*node, 0)
	queue := fixed
	if short.submitting > 0 {
		queue = min(short.submitting, fixed)
	}
	b.Device.Region = costmodel.Cost{
		Once:   costmodel.Components{Compile: int64(max(short.setup-few*b.nodeCompile, 0))},
		PerRun: costmodel.Components{Queue: int64(queue), Synchronization: int64(fixed - queue)},
	}
	return nil
}

// largeBytes is a size at which fixed costs vanish. It is smaller on a small device, or in a short budget.
func (b *bench) largeBytes(most int) int {
	const bytesPerBudgetSecond = 16 << 20
	bytes := min(most, max(int(b.Budget.Seconds()*bytesPerBudgetSecond), 64<<10))
	if b.Device.Memory > 0 {
		bytes = min(bytes, int(b.Device.Memory/4))
	}
	return bytes
}

// rate returns bytes per second, or zero, which means free, if they took no time.
func rate(bytes int, took time.Duration) float64 {
	if took <= 0 {
		return 0
	}
	return float64(int64(float64(bytes) / took.Seconds()))
}

// measureMemory times reserving and first touching memory, and preparing weights. A session keeps its arena, so
// each figure comes from one of its own.
func (b *bench) measureMemory(ctx context.Context) error {
	bytes := b.largeBytes(32 << 20)
	fill, err := b.program(func(n *network) {
		shape := ir.Shape{bytes / 4}
		n.apply(core.Strided{Shape: shape, Read: core.Broadcast(nil, shape)}, n.weights(1))
	})
	if err != nil {
		return err
	}
	pack, err := b.program(matVecs(bytes))
	if err != nil {
		return err
	}
	for figure, program := range map[*float64]*exec.Program{&b.Device.AllocationRate: fill, &b.Device.PrepareRate: pack} {
		if program == nil {
			continue
		}
		program.Regions[0].Exports = nil
		var setups []time.Duration
		for range 3 {
			alone := *b
			if alone.session, err = b.provider.Open(&b.Device); err != nil {
				return err
			}
			// The probe loads what the session needs whatever it runs.
			_, err = alone.probe(ctx, probe{nodes: 1}, 1)
			t, tryErr := alone.try(ctx, program, 1, 0)
			if err := errors.Join(err, tryErr, alone.session.Close()); err != nil {
				return err
			}
			setups = append(setups, t.setup)
		}
		*figure = rate(bytes, median(setups)-time.Duration(b.Device.Region.Once.Compile))
	}
	return nil
}

// measureLinks times what importing or exporting a value adds to a region, copies through staging memory included.
func (b *bench) measureLinks(ctx context.Context) error {
	if b.Upload == (costmodel.Link{}) { // the host has none
		return nil
	}
	const small, runs = 256, 15
	large := b.largeBytes(4 << 20)
	for _, link := range []*costmodel.Link{&b.Upload, &b.Download} {
		var added [2]time.Duration
		for i, bytes := range []int{small, large} {
			with, err := b.probe(ctx, probe{nodes: 2, bytes: bytes, imports: link == &b.Upload, exports: link == &b.Download}, runs)
			if err != nil {
				return err
			}
			without, err := b.probe(ctx, probe{nodes: 2, bytes: bytes}, runs)
			if err != nil {
				return err
			}
			added[i] = max(with.run-without.run, 0)
		}
		link.Latency = int64(added[0])
		if added[1] > added[0] { // Otherwise noise hid the copy, and the prior is the better guess.
			link.BytesPerSecond = int64(rate(large-small, added[1]-added[0]))
		}
	}
	return nil
}

// matVecs reads so many bytes of weights, and does little else.
func matVecs(bytes int) design {
	return func(n *network) {
		const depth, most = 256, 16 << 20
		for left := bytes; left > 0; left -= most {
			n.apply(core.MatMul{}, n.weights(1, 1, depth), n.weights(depth, depth, max(min(left, most)/4/depth, 1)))
		}
	}
}

// measureCaches times the reading of ever larger working sets. The largest stands for main memory.
func (b *bench) measureCaches(ctx context.Context) error {
	var caches []costmodel.Cache
	for bytes := 128 << 10; bytes <= b.largeBytes(256<<20); bytes *= 2 {
		program, err := b.program(matVecs(bytes))
		if program == nil {
			return err
		}
		t, err := b.try(ctx, program, 0, min(max(64<<20/bytes, 7), 41))
		if err != nil {
			return err
		}
		caches = append(caches, costmodel.Cache{Bytes: int64(bytes), Speedup: float64(bytes) / float64(max(t.profiled(), 1))})
	}
	// A smaller set is never read more slowly: where it seems so, that is the kernel's overhead.
	for i := range slices.Backward(caches[:max(len(caches)-1, 0)]) {
		caches[i].Speedup = max(caches[i].Speedup, caches[i+1].Speedup)
	}
	for i := range caches {
		caches[i].Speedup = float64(int(100*caches[i].Speedup/caches[len(caches)-1].Speedup)) / 100
	}
	b.Device.Caches = caches
	return nil
}
