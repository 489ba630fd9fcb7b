package cpu

import (
	"fmt"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/arena"
	"github.com/berth/berth/internal/hostmem"
	"github.com/berth/berth/ir"
)

// builder turns nodes into tasks. It reads no weights and allocates no tensors.
type builder struct {
	*machine
	program  *program
	existing map[weightKey]*weight
	uses     map[weightKey]*weightUse
	values   []*buffer // by ID

	node  *ir.Node
	clock int // the number of node
	steps []step
}

func lower(m *machine, existing map[weightKey]*weight, p *exec.Program) (*program, error) {
	b := &builder{
		machine: m, program: &program{}, existing: existing,
		uses: map[weightKey]*weightUse{}, values: make([]*buffer, p.ValueCount),
	}
	for _, r := range p.Regions {
		ports := b.ports(b.ports(nil, r.Imports), r.Exports)
		for _, n := range r.Nodes {
			b.node = n
			if err := b.reference(); err != nil {
				return nil, fmt.Errorf("node %q: %w", n.Name, err)
			}
			b.clock++
		}
		b.program.regions, b.steps = append(b.program.regions, region{ports, b.steps}), nil
	}
	b.planArena()
	return b.program, nil
}

func (b *builder) ports(ports []port, values []*ir.Value) []port {
	for _, v := range values {
		b.values[v.ID] = &buffer{size: v.Bytes()}
		ports = append(ports, port{v, b.values[v.ID]})
	}
	return ports
}

func (b *builder) emit(t task) { b.steps = append(b.steps, step{b.node, t}) }

func (b *builder) temporary(size int) *buffer {
	t := &buffer{size: size, first: b.clock, last: b.clock}
	b.program.temporaries = append(b.program.temporaries, t)
	return t
}

func (b *builder) input(v *ir.Value) *buffer {
	v = v.Storage()
	if v.Const != nil {
		key := weightKey{constant: v.Const.Key}
		if b.uses[key] == nil {
			b.uses[key] = &weightUse{key: key, constant: v.Const, buffer: buffer{size: v.Bytes()}}
			b.program.weights = append(b.program.weights, b.uses[key])
		}
		return &b.uses[key].buffer
	}
	b.values[v.ID].last = b.clock
	return b.values[v.ID]
}

func (b *builder) output(v *ir.Value) *buffer {
	if b.values[v.ID] == nil {
		b.values[v.ID] = b.temporary(v.Bytes())
	}
	return b.values[v.ID]
}

func (b *builder) planArena() {
	temporaries := b.program.temporaries
	blocks := make([]arena.Block, len(temporaries))
	for i, t := range temporaries {
		blocks[i] = arena.Block{Size: t.size, First: t.first, Last: t.last}
	}
	offsets, total := arena.Pack(blocks, hostmem.Alignment)
	for i, t := range temporaries {
		t.offset = offsets[i]
	}
	b.program.arenaBytes = total
}

func scratchBytes(floats int) int { return arena.Align(floats*floatSize, hostmem.Alignment) }

func computesInFloat32(dtype ir.DType) bool { return dtype.IsFloat() && dtype != ir.Float64 }
