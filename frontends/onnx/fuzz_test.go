package onnx_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/frontends/onnx"
	ot "github.com/berth/berth/internal/onnxtest"
	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
)

// FuzzLoad checks that whatever loads is a valid graph, which expands or is refused in words.
func FuzzLoad(f *testing.F) {
	models, err := filepath.Glob(filepath.Join(recordedCases(f), "*_[0-3]_*", "model.onnx"))
	require.NoError(f, err)
	for _, path := range models {
		model, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(model)
	}
	elu := ot.Node("Elu", "a", "r", ot.Reference("alpha", "k"))
	choice := ot.Step("If", "c", "b", branches(elu, ot.Node("Abs", "a", "r")))
	f.Add(slices.Concat(
		fromXToY(ot.Input("c", ir.Bool), ot.Node("F", "x,c", "z", ot.Float("k", 2)), ot.Node("my.Op", "z", "y"),
			ot.ValueInfo("y", ir.Float32, "n")),
		ot.Function("F", "a,c", "b", choice)))
	f.Fuzz(func(t *testing.T, model []byte) {
		graph, err := onnx.LoadBytes(model)
		if err != nil {
			return
		}
		require.NoError(t, ir.Verify(graph))
		types := make([]ir.Type, len(graph.Inputs))
		for i, port := range graph.Inputs {
			types[i].DType = port.Signature.DType
			for _, dim := range port.Signature.Dims {
				types[i].Shape = append(types[i].Shape, max(dim.Size, -2*dim.Size))
			}
		}
		if expanded, err := specialize.Graph(graph, specialize.For(graph, types)); err != nil {
			require.NotContains(t, err.Error(), "cannot be applied to", "an expansion panicked")
		} else {
			require.NoError(t, ir.Verify(expanded))
		}
	})
}

func FuzzReadTensor(f *testing.F) {
	f.Add(slices.Concat(ot.Header("t", vector(1).Type), ot.String(9, "1234")))
	f.Add(slices.Concat(ot.Header("t", ir.Type{DType: ir.Int16, Shape: ir.Shape{1, 2}}), ot.Nested(5, []byte{1, 2})))
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, tensor, err := onnx.ReadTensor(bytes.NewReader(file)); err == nil {
			require.NoError(t, tensor.Check())
		}
	})
}
