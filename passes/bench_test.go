package passes_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/frontends/onnx"
	"github.com/berth/berth/internal/onnxtest"
	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/passes"
)

// BenchmarkDecodeStep runs each cache length twice, and reports the first step's time over the second's.
func BenchmarkDecodeStep(b *testing.B) {
	g, err := onnx.Load(onnxtest.Models(b, "llama_decode", "model.onnx"))
	require.NoError(b, err)
	executable := compile(b, g, passes.Options{Dims: map[string]int{"past": 47}})
	out := lo.SliceToMap(g.Outputs, func(p ir.Port) (string, *exec.Buffer) { return p.Name, &exec.Buffer{} })
	var times [2]time.Duration
	for past := 0; b.Loop(); past++ {
		binding, _, err := specialize.Bind(g, map[string]int{"past": 48 + past%64}, nil)
		require.NoError(b, err)
		in := map[string]*exec.Buffer{}
		for i, port := range g.Inputs {
			in[port.Name] = exec.Wrap(lo.Must(ir.NewTensor(binding.Inputs[i])))
		}
		for i := range times {
			start := time.Now()
			require.NoError(b, executable.RunBuffers(b.Context(), in, out))
			times[i] += time.Since(start)
		}
	}
	b.ReportMetric(times[0].Seconds()/times[1].Seconds(), "new/known")
}
