package onnx

import (
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
)

func gemm(n *node) ir.Op {
	return op.Gemm{
		TransA: n.flag("transA"), TransB: n.flag("transB"), Alpha: n.parameter("alpha"), Beta: n.parameter("beta"),
	}
}

// padding returns the explicit padding, or the rule that overrides it.
func (n *node) padding() ([]int, op.AutoPad) {
	pads := n.Ints("pads")
	switch auto := n.oneOf("auto_pad", "NOTSET", "VALID", string(op.SameUpper), string(op.SameLower)); auto {
	case "NOTSET":
		return pads, ""
	case "VALID":
		return nil, ""
	default:
		return nil, op.AutoPad(auto)
	}
}

func convolution(n *node) op.Conv {
	n.ignore("kernel_shape") // the weights have it
	c := op.Conv{Strides: n.Ints("strides"), Dilations: n.Ints("dilations"), Groups: n.positive("group", 1)}
	c.Pads, c.AutoPad = n.padding()
	return c
}

func conv(n *node) ir.Op { return convolution(n) }

func convTranspose(n *node) ir.Op {
	c := convolution(n)
	return op.ConvTranspose{
		Strides: c.Strides, Dilations: c.Dilations, Pads: c.Pads, AutoPad: c.AutoPad, Groups: c.Groups,
		OutputPadding: n.Ints("output_padding"), OutputShape: n.Ints("output_shape"),
	}
}

func pool(average bool) converter {
	return func(n *node) ir.Op {
		p := op.Pool{
			Average: average, Size: n.Ints("kernel_shape"), Strides: n.Ints("strides"), Dilations: n.Ints("dilations"),
			Ceil: n.flag("ceil_mode"), CountPads: n.flag("count_include_pad"), ColumnMajor: n.flag("storage_order"),
		}
		p.Pads, p.AutoPad = n.padding()
		return p
	}
}

// stashType asks for statistics in at least float32, which every norm gives.
const stashType = "stash_type"

func layerNorm(rms bool) converter {
	return func(n *node) ir.Op {
		n.ignore(stashType)
		return op.LayerNorm{Axis: n.Int("axis", -1), Epsilon: n.parameter("epsilon"), RMS: rms}
	}
}

func groupNorm(n *node) ir.Op {
	n.ignore(stashType)
	return op.GroupNorm{Groups: n.positive("num_groups", 0), Epsilon: n.parameter("epsilon")}
}

func batchNorm(n *node) ir.Op {
	n.ignore("spatial") // the shape of the statistics shows it
	b := op.BatchNorm{Epsilon: n.parameter("epsilon"), Training: n.flag("training_mode")}
	if momentum := n.parameter("momentum"); b.Training {
		b.Momentum = momentum
	} else if len(n.outputs()) > 1 {
		n.failf("its training outputs are not supported in opset %d: export the model for inference", n.scope.opset)
	}
	return b
}

func lrn(n *node) ir.Op {
	return op.LRN{
		Size: n.positive("size", 0), Bias: n.parameter("bias"), Alpha: n.parameter("alpha"), Beta: n.parameter("beta"),
	}
}

// positive returns a count. With a fallback of zero it is required.
func (n *node) positive(name string, fallback int) int {
	count := n.Int(name, fallback)
	if count < 1 {
		n.failf("attribute %q must be a positive number", name)
	}
	return count
}
