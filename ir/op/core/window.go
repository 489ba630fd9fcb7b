package core

import (
	"fmt"
	"slices"

	"github.com/berth/berth/ir"
)

// Window says how a kernel slides over the spatial axes of a tensor [batch, channels, spatial...].
// Each field has one entry per spatial axis.
type Window struct {
	Strides, Dilations []int
	Before, After      []int // padding
}

// Above this a stride, dilation or kernel size could overflow when multiplied by a size.
const maxWindow = 1 << 22

func (w Window) check(x, kernel ir.Shape, leastPad int) error {
	rank := len(x) - 2
	if rank < 1 || len(kernel) != rank {
		return fmt.Errorf("a kernel of size %v does not fit an input of shape %v", kernel, x)
	}
	for _, field := range [][]int{w.Strides, w.Dilations, w.Before, w.After} {
		if len(field) != rank {
			return fmt.Errorf("strides, dilations and padding must each have %d entries", rank)
		}
	}
	for _, field := range [][]int{w.Strides, w.Dilations, kernel} {
		if slices.Min(field) < 1 || slices.Max(field) > maxWindow {
			return fmt.Errorf("kernel size %v, strides %v and dilations %v must be from 1 to %d",
				kernel, w.Strides, w.Dilations, maxWindow)
		}
	}
	if !inRange(leastPad, w.Before...) || !inRange(leastPad, w.After...) {
		return fmt.Errorf("padding %v and %v is out of range", w.Before, w.After)
	}
	return nil
}

// span returns how far a kernel of this size reaches along a spatial axis.
func (w Window) span(axis, size int) int { return (size-1)*w.Dilations[axis] + 1 }

// slide returns x's shape with each spatial size replaced by the number of window positions.
func (w Window) slide(x, kernel ir.Shape, ceil bool) (ir.Shape, error) {
	if err := w.check(x, kernel, 0); err != nil {
		return nil, err
	}
	out := slices.Clone(x)
	for axis, size := range x[2:] {
		stride := w.Strides[axis]
		room := size + w.Before[axis] + w.After[axis] - w.span(axis, kernel[axis])
		if ceil {
			room += stride - 1
		}
		if room < 0 {
			return nil, fmt.Errorf("a kernel of size %v is larger than the padded input %v", kernel, x)
		}
		last := room / stride
		if ceil && last > 0 && last*stride >= size+w.Before[axis] {
			last-- // that window would start in the padding
		}
		out[2+axis] = last + 1
	}
	return out, nil
}

// Conv convolves [batch, channels, spatial...] with weights [filters, channels/Groups, kernel...].
// A bias is part of the epilogue.
type Conv struct {
	Window   Window
	Groups   int
	Epilogue Map
}

// Name implements [ir.Op].
func (Conv) Name() string { return "Conv" }

// Infer implements [ir.Primitive].
func (c Conv) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkConvInputs(in, c.Groups, c.Epilogue); err != nil {
		return nil, err
	}
	x, weights := in[0].Shape, in[1].Shape
	if x[1] != weights[1]*c.Groups || weights[0]%c.Groups != 0 {
		return nil, fmt.Errorf("weights %v in %d groups do not fit the %d channels of %v", weights, c.Groups, x[1], x)
	}
	shape, err := c.Window.slide(x, weights[2:], false)
	if err != nil {
		return nil, err
	}
	shape[1] = weights[0]
	return c.Epilogue.finish(ir.Type{DType: in[0].DType, Shape: shape}, in)
}

// Work implements [ir.Primitive]. Taps on padding count.
func (c Conv) Work(in, out []ir.Type) ir.Work {
	w := c.Epilogue.finishWork(in, out)
	w.Contraction = w.Count(ir.FMA, accumulator(in[0].DType), out[0].Shape.Len(), in[1].Shape[1:].Len())
	return w
}

// ConvTranspose is the transpose of [Conv], with weights [channels, filters/Groups, kernel...].
// The padding is cut from the full result; a negative amount extends it with zeros.
type ConvTranspose struct {
	Window   Window
	Groups   int
	Epilogue Map
}

// Name implements [ir.Op].
func (ConvTranspose) Name() string { return "ConvTranspose" }

// Infer implements [ir.Primitive].
func (c ConvTranspose) Infer(in []ir.Type) ([]ir.Type, error) {
	if err := checkConvInputs(in, c.Groups, c.Epilogue); err != nil {
		return nil, err
	}
	x, weights, w := in[0].Shape, in[1].Shape, c.Window
	if x[1] != weights[0] || x[1]%c.Groups != 0 {
		return nil, fmt.Errorf("weights %v in %d groups do not fit the %d channels of %v", weights, c.Groups, x[1], x)
	}
	if err := w.check(x, weights[2:], -ir.MaxElements); err != nil {
		return nil, err
	}
	shape := x.With(1, weights[1]*c.Groups)
	for axis, size := range x[2:] {
		shape[2+axis] = (size-1)*w.Strides[axis] + w.span(axis, weights[2+axis]) - w.Before[axis] - w.After[axis]
	}
	return c.Epilogue.finish(ir.Type{DType: in[0].DType, Shape: shape}, in)
}

// Work implements [ir.Primitive].
func (c ConvTranspose) Work(in, out []ir.Type) ir.Work {
	w := c.Epilogue.finishWork(in, out)
	w.Contraction = w.Count(ir.FMA, accumulator(in[0].DType), in[0].Shape.Len(), in[1].Shape[1:].Len())
	return w
}

func checkConvInputs(in []ir.Type, groups int, epilogue Map) error {
	if err := checkCount(in, 2+epilogue.Extra()); err != nil {
		return err
	}
	if len(in[0].Shape) < 3 || len(in[0].Shape) != len(in[1].Shape) {
		return fmt.Errorf("cannot convolve %v with weights %v", in[0].Shape, in[1].Shape)
	}
	if groups < 1 || groups > maxWindow {
		return fmt.Errorf("cannot have %d groups", groups)
	}
	return checkFloats(in[:2]...)
}
