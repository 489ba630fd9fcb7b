package cuda_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/exec/cuda"
	"github.com/berth/berth/internal/cublas"
	"github.com/berth/berth/internal/cudatest"
	"github.com/berth/berth/internal/irtest"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// largeProducts are just large enough for tensor cores. Their small whole numbers survive any rounding of inputs.
func largeProducts(dtype ir.DType, rows int) *whole {
	b := irtest.NewBuilder(1)
	input := func(shape ...int) *ir.Value { return b.Input(irtest.Cast(b.Random(ir.Int8, shape...), dtype)) }
	return wholeOf(b,
		biased(b, core.MatMul{}, 1, input(2*rows, 256), input(256, 260)),
		b.Apply(core.MatMul{TransA: true, TransB: true}, input(2, 256, rows), input(1, 260, 256)))
}

func TestLibraryProducts(t *testing.T) {
	for _, dtype := range []ir.DType{ir.Float16, ir.Float32} {
		t.Run(dtype.String(), func(t *testing.T) {
			cudatest.BLAS(t)
			session := open(t, cuda.Options{TF32: true})
			run := func(w *whole, runs int) { w.check(t, w.compile(t, session), runs) }
			same := largeProducts(dtype, 256)
			run(same, 3)
			assertCounters(t, map[string]int64{"direct_runs": 1, "instantiations": 1, "replays": 1}, session.Counters())
			run(same, 1)
			assertCounters(t, map[string]int64{"direct_runs": 1, "updates": 1}, session.Counters())
			run(largeProducts(dtype, 257), 2) // The driver would accept an update, which is not to be trusted.
			assertCounters(t, map[string]int64{"direct_runs": 2, "instantiations": 2, "updates": 1, "failed_captures": 0},
				session.Counters())
		})
	}
}

func TestWithoutTheLibrary(t *testing.T) {
	w := largeProducts(ir.Float16, 256)
	t.Setenv(cublas.Setting, t.TempDir())
	for _, declined := range []bool{false, true} {
		var log strings.Builder
		options := cuda.Options{NoCuBLAS: declined, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		session := open(t, options)
		w.check(t, w.compile(t, session), 1)
		assert.Equal(t, !declined, strings.Contains(log.String(), "slower without cuBLAS"))
		promised, err := cuda.New(options).Footprint(w.program, presetGPU(t))
		require.NoError(t, err)
		assert.LessOrEqual(t, session.Counters()["peak_bytes"], promised)
	}
}
