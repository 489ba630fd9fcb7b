package onnx_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/frontends/onnx"
	ot "github.com/berth/berth/internal/onnxtest"
	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/ir"
)

// Weights above 2 GB in an external file are costed and planned without being read.
func TestScenarioI1(t *testing.T) {
	const side = 24_000
	weights := ir.Type{DType: ir.Float32, Shape: ir.Shape{side, side}}
	path := ot.Save(t, ot.Model(17, ot.Input("x", ir.Float32, "1", strconv.Itoa(side)), outputY,
		ot.External("a", weights, "weights.bin", 0), ot.External("b", weights, "weights.bin", int64(weights.Bytes())),
		ot.Node("MatMul", "x,a", "h"), ot.Node("Transpose", "b", "flipped"), ot.Node("MatMul", "h,flipped", "y")))
	data := ot.Write(t, filepath.Join(filepath.Dir(path), "weights.bin"), nil)
	require.NoError(t, os.Truncate(data, 2*int64(weights.Bytes())))

	graph, err := onnx.Load(path)
	require.NoError(t, err)
	unit := planForGPU(t, graph)
	mappings, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	resident := regexp.MustCompile(`(?s)` + regexp.QuoteMeta(data) + `\n.*?Rss: *(\d+) kB`).FindSubmatch(mappings)
	require.NotNil(t, resident, "the weights are mapped")
	assert.Equal(t, "0", string(resident[1]), "kilobytes of weights in memory")

	counts := report.Count(unit.Graph)
	assert.EqualValues(t, 2*side*side, counts.ContractionFMA)
	assert.EqualValues(t, 2*side*side, counts.Total.Counts["Params(float32)"])
}
