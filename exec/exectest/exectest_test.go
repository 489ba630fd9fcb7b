package exectest

import (
	"context"
	"testing"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/ir"
)

// toy is an accelerator whose memory is the host's and whose kernels are the reference.
type toy struct {
	check  func(*ir.Node) error
	tamper func(region *exec.Region, frame *exec.Frame, err error) error
}

func (toy) Kind() string                                              { return "toy" }
func (toy) Detect() ([]exec.Detected, error)                          { return make([]exec.Detected, 1), nil }
func (toy) Footprint(*exec.Program, *costmodel.Device) (int64, error) { return 0, nil }
func (p toy) Open(*costmodel.Device) (exec.Session, error)            { return p, nil }
func (toy) Alloc(bytes int) (exec.Memory, error)                      { return make(block, bytes), nil }
func (toy) Counters() map[string]int64                                { return nil }
func (toy) Close() error                                              { return nil }

func (p toy) Check(n *ir.Node) error {
	if p.check == nil {
		return nil
	}
	return p.check(n)
}

func (toy) Estimate(n *ir.Node, d *costmodel.Device) (costmodel.Estimate, error) {
	return d.Estimate(costmodel.DefaultFamily, n.Work, 0)
}

func (p toy) Compile(_ context.Context, program *exec.Program) (exec.Compiled, error) {
	return toyProgram{p, program, make([][]byte, program.ValueCount)}, nil
}

type block []byte

func (b block) Len() int               { return len(b) }
func (b block) Write(src []byte) error { copy(b, src); return nil }
func (b block) Read(dst []byte) error  { copy(dst, b); return nil }
func (block) Free() error              { return nil }

type toyProgram struct {
	toy
	*exec.Program
	memory [][]byte
}

func (p toyProgram) Run(_ context.Context, index int, frame *exec.Frame) error {
	err := p.run(p.Regions[index], frame)
	if p.tamper != nil {
		return p.tamper(p.Regions[index], frame, err)
	}
	return err
}

func (p toyProgram) run(region *exec.Region, frame *exec.Frame) error {
	for _, v := range p.Resident {
		p.memory[v.ID] = frame.Device[v.ID].(block)[:v.Bytes()]
	}
	for _, v := range region.Imports {
		p.memory[v.ID] = frame.Host[v.ID]
	}
	for _, n := range region.Nodes {
		var tensors []*ir.Tensor
		for _, v := range append(n.Inputs[:len(n.Inputs):len(n.Inputs)], n.Outputs...) {
			storage := v.Storage()
			if storage.Const != nil {
				t, err := ref.Load(storage.Const)
				if err != nil {
					return err
				}
				p.memory[storage.ID] = t.Data
			} else if v.Producer == n && p.memory[v.ID] == nil {
				p.memory[v.ID] = spoil(make([]byte, v.Bytes()))
			}
			tensors = append(tensors, &ir.Tensor{Type: v.Type, Data: p.memory[storage.ID]})
		}
		if err := ref.Eval(n.Op.(ir.Primitive), tensors[:len(n.Inputs)], tensors[len(n.Inputs):]); err != nil {
			return err
		}
	}
	for _, v := range region.Exports {
		copy(frame.Host[v.ID], p.memory[v.ID])
	}
	return nil
}

func TestASoundProviderPasses(t *testing.T) {
	Run(t, toy{}, Options{Accelerator: true, RandomGraphs: 20, Required: func(*ir.Node) bool { return true }})
}
