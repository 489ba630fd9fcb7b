package main

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// npu is the provider of a made-up accelerator that multiplies matrices and does nothing else. Go stands in for the hardware.
type npu struct{}

func (npu) Kind() string { return "npu" }

func (npu) Detect() ([]exec.Detected, error) {
	link := costmodel.Link{Latency: 5000, BytesPerSecond: 20e9}
	device := costmodel.Device{
		Kind: "npu", Model: "example", Source: costmodel.Prior, Confidence: costmodel.Low,
		Region:  costmodel.Cost{PerRun: costmodel.Components{Queue: 10_000}},
		Kernels: map[string]costmodel.Rates{costmodel.DefaultFamily: {FMAPerSecond: 50e12, BytesPerSecond: 20e12}},
	}
	return []exec.Detected{{Device: device, Upload: link, Download: link}}, nil
}

// Check gives the reasons that plans show.
func (npu) Check(n *ir.Node) error {
	product, ok := n.Op.(core.MatMul)
	switch {
	case !ok || len(product.Epilogue.Steps) > 0:
		return errors.New("it only multiplies")
	case product.TransA || product.TransB || n.Inputs[0].DType != ir.Float32 || len(n.Inputs[0].Shape) != 2:
		return errors.New("it only takes float32 matrices, row by row")
	}
	return nil
}

func (npu) Estimate(n *ir.Node, d *costmodel.Device) (costmodel.Estimate, error) {
	return d.Estimate(costmodel.DefaultFamily, n.Work, 0)
}

func (npu) Footprint(p *exec.Program, _ *costmodel.Device) (bytes int64, _ error) {
	for _, v := range held(p) {
		bytes += int64(v.Bytes())
	}
	return bytes, nil
}

// held lists the values that get a block each. A real provider would share one arena among them.
func held(p *exec.Program) (values []*ir.Value) {
	for _, region := range p.Regions {
		for _, n := range region.Nodes {
			for _, v := range slices.Concat(n.Inputs, n.Outputs) {
				if v = v.Storage(); !slices.Contains(values, v) && !slices.Contains(p.Resident, v) {
					values = append(values, v)
				}
			}
		}
	}
	return values
}

func (npu) Open(*costmodel.Device) (exec.Session, error) { return session{}, nil }

type session struct{}

func (session) Alloc(bytes int) (exec.Memory, error) { return make(block, bytes), nil }
func (session) Counters() map[string]int64           { return nil }
func (session) Close() error                         { return nil }

// Compile allocates the program's memory and uploads its weights.
func (session) Compile(_ context.Context, p *exec.Program) (exec.Compiled, error) {
	c := &compiled{program: p, memory: make([]block, p.ValueCount)}
	for _, v := range held(p) {
		if c.memory[v.ID] = make(block, v.Bytes()); v.Const != nil {
			weights, err := exec.Load(v.Const)
			if err != nil {
				return nil, err
			}
			copy(c.memory[v.ID], weights.Data)
		}
	}
	return c, nil
}

// block is memory on the device.
type block []byte

func (b block) Len() int               { return len(b) }
func (b block) Write(src []byte) error { copy(b, src); return nil }
func (b block) Read(dst []byte) error  { copy(dst, b); return nil }
func (block) Free() error              { return nil }

type compiled struct {
	program *exec.Program
	memory  []block // by value ID
}

func (*compiled) Close() error { return nil }

func (c *compiled) Run(ctx context.Context, index int, frame *exec.Frame) error {
	for _, v := range c.program.Resident {
		c.memory[v.ID] = frame.Device[v.ID].(block)[:v.Bytes()]
	}
	region := c.program.Regions[index]
	for _, v := range region.Imports {
		copy(c.memory[v.ID], frame.Host[v.ID])
	}
	for _, n := range region.Nodes {
		a, b, product := c.floats(n.Inputs[0]), c.floats(n.Inputs[1]), c.floats(n.Outputs[0])
		depth, columns := n.Inputs[1].Shape[0], n.Inputs[1].Shape[1]
		clear(product)
		for i, factor := range a {
			row, k := i/depth, i%depth
			for column, weight := range b[k*columns:][:columns] {
				product[row*columns+column] += factor * weight
			}
		}
	}
	for _, v := range region.Exports {
		copy(frame.Host[v.ID], c.memory[v.ID])
	}
	return ctx.Err()
}

func (c *compiled) floats(v *ir.Value) []float32 {
	return ir.Elements[float32](c.memory[v.Storage().ID])
}
