package cpu

import (
	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/internal/simd"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// The families of kernels, which name the rates of a [costmodel.Device].
const (
	familyMatMul    = "matmul"
	familyMatVec    = "matvec"
	familyConv      = "conv"
	familyDepthwise = "conv.depthwise"
	familyAttention = "attention"
	familyRecurrent = "recurrent"
	familyMap       = "map"
	familyCopy      = "copy"
	familyReduce    = "reduce"
	familyReference = "reference"
)

// A product with at most this many rows is bound by reading its weights.
const matVecRows = 4

func family(n *ir.Node) string {
	switch n.Op.(type) {
	case core.Strided, core.Concat, core.Pad, core.Gather, core.GatherND:
		return familyCopy
	case core.Fn, core.Cast, core.Map:
		return familyMap
	}
	if n.Deferred || len(n.Inputs) == 0 || !computesInFloat32(n.Inputs[0].DType) {
		return familyReference
	}
	switch op := n.Op.(type) {
	case core.MatMul:
		if rows, _, _ := op.Sizes(n.Inputs[0].Shape, n.Inputs[1].Shape); rows <= matVecRows {
			return familyMatVec
		}
		return familyMatMul
	case core.Conv:
		if isDepthwise(op, n.Inputs[1].Shape) {
			return familyDepthwise
		}
		return familyConv
	case core.ConvTranspose:
		return familyConv
	case core.Attention:
		return familyAttention
	case core.LSTM, core.GRU:
		return familyRecurrent
	case core.Reduce, core.Pool, core.Softmax, core.Norm:
		return familyReduce
	}
	return familyReference
}

func isDepthwise(op core.Conv, weights ir.Shape) bool {
	return op.Groups > 1 && weights[0] == op.Groups && weights[1] == 1
}

// packedBytes returns the size of the weights that are packed for n before its first run.
func packedBytes(n *ir.Node) int64 {
	switch n.Op.(type) {
	case core.MatMul, core.Conv, core.ConvTranspose, core.LSTM, core.GRU:
		if weights := n.Inputs[1].Storage(); weights.Const != nil {
			return int64(weights.Shape.Len()) * floatSize
		}
	}
	return 0
}

// describe returns the prior for a processor with these kernels, of which this many threads are used.
func describe(isa string, threads int) costmodel.Device {
	peak := map[string]float64{simd.AVX512: 60e9, simd.AVX2: 45e9, simd.Portable: 4e9}[isa]
	cores := 1 + 0.85*float64(threads-1)
	// A few cores use up the memory's bandwidth, while caches grow with every core.
	memory, cache := 18e9*min(cores, 4), 35e9*cores
	rates := func(shareOfPeak, bytesPerSecond float64) costmodel.Rates {
		return costmodel.Rates{
			Compile: 2000, Overhead: 300, FMAPerSecond: shareOfPeak * peak * cores, BytesPerSecond: bytesPerSecond,
		}
	}
	plain := costmodel.Rates{Compile: 1000, Overhead: 1000, FMAPerSecond: 0.3e9, BytesPerSecond: 1.5e9}
	return costmodel.Device{
		Kind: kind, Threads: threads, Source: costmodel.Prior, Confidence: costmodel.Low,
		AllocationRate: 20e9, PrepareRate: 3e9,
		Kernels: map[string]costmodel.Rates{
			costmodel.DefaultFamily: plain,
			familyReference:         plain,
			familyMatMul:            rates(0.85, memory),
			familyMatVec:            rates(0.5, memory),
			familyConv:              rates(0.9, cache),
			familyDepthwise:         rates(0.4, cache),
			familyAttention:         rates(0.7, cache),
			familyRecurrent:         rates(0.25, cache),
			familyMap:               rates(0.5, cache),
			familyCopy:              rates(0.5, cache),
			familyReduce:            rates(0.4, cache),
		},
	}
}
