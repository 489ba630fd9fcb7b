package cuda_test

import (
	"maps"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec/cuda"
	"github.com/berth/berth/exec/cuda/internal/kernel"
	"github.com/berth/berth/internal/cudatest"
	"github.com/berth/berth/internal/irtest"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// syntheticSamples run from nodes that are all overhead to nodes that fill the device.
func syntheticSamples() (samples []sample) {
	const f32 = ir.Float32
	for _, n := range []int{1 << 8, 1 << 14, 1 << 18, 1 << 21, 1 << 24} {
		flat, rows := ir.Shape{n}, ir.Shape{max(n>>10, 1), min(n, 1<<10)}
		samples = append(samples, newSample(f32, core.Add, flat, flat), newSample(f32, core.Pow, flat, flat),
			newSample(f32, core.Concat{Axis: 1}, rows, rows),
			newSample(f32, core.Norm{Axis: 1, Center: true}, rows).biased(1), newSample(f32, core.Softmax{Axis: 1}, rows))
	}
	for _, n := range []int{64, 320, 640, 1280, 2560, 5120} {
		samples = append(samples, matMulSample(f32, 1, n, n), matMulSample(f32, 1, n, 3*n), matMulSample(f32, 40, n, n),
			matMulSample(f32, 160, n, n), matMulSample(f32, n/2, n, n), matMulSample(ir.Float16, 100, n, n),
			matMulSample(ir.Float16, n, n, n))
	}
	for _, s := range [][3]int{{1, 16, 12}, {1, 48, 80}, {1, 160, 24}, {1, 400, 10}, {8, 192, 32}, {16, 96, 80}} {
		batch, channels, side := s[0], s[1], s[2]
		samples = append(samples, convSample(batch, channels, channels, side, 3, 1, 1),
			convSample(batch, channels, 2*channels, side, 1, 1, 1),
			convSample(batch, 4*channels, 4*channels, side, 3, 1, 4*channels),
			convSample(batch, 4*channels, 4*channels, side, 5, 1, 4*channels))
	}
	for _, n := range []int{16, 80, 320, 1280} {
		samples = append(samples, attentionSample(16, n, n, 64), attentionSample(16, 1, 4*n, 64), lstmSample(20, 1, n),
			lstmSample(20, 8, n))
	}
	return samples
}

// measurement is the time of a node, in nanoseconds.
type measurement struct {
	node *ir.Node
	time float64
}

// misfit returns the root mean square of the logarithms of estimated over measured times.
func misfit(t testing.TB, options cuda.Options, device *costmodel.Device, measured []measurement) float64 {
	sum := 0.0
	for _, m := range measured {
		estimate, err := cuda.New(options).Estimate(m.node, device)
		require.NoError(t, err)
		sum += math.Pow(math.Log(float64(estimate.Cost.PerRun.Execution)/m.time), 2)
	}
	return math.Sqrt(sum / float64(len(measured)))
}

// fit adjusts one family's rates to the measurements, one figure at a time, and returns the misfit that is left.
func fit(t testing.TB, options cuda.Options, device *costmodel.Device, family string, measured []measurement) float64 {
	device.Kernels[family] = device.Rates(family)
	best := misfit(t, options, device, measured)
	for step := 2.0; step > 1.01; {
		before := best
		for move := range 6 {
			kept, factor := device.Kernels[family], []float64{step, 1 / step}[move%2]
			scales, trial := [3]float64{1, 1, 1}, kept
			scales[move/2] = factor
			trial.Overhead = int64(threeDigits(float64(kept.Overhead) * scales[0]))
			trial.FMAPerSecond = threeDigits(kept.FMAPerSecond * scales[1])
			trial.BytesPerSecond = threeDigits(kept.BytesPerSecond * scales[2])
			device.Kernels[family] = trial
			if now := misfit(t, options, device, measured); now < best-1e-4 {
				best = now
			} else {
				device.Kernels[family] = kept
			}
		}
		if best == before {
			step = math.Sqrt(step)
		}
	}
	return best
}

func threeDigits(x float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(x, 100)))-2)
	return math.Round(x/unit) * unit
}

func TestFitRecoversRates(t *testing.T) {
	truth, fitted := presetGPU(t), presetGPU(t)
	truth.Kernels[kernel.FamilyMap] = costmodel.Rates{Overhead: 700, FMAPerSecond: 1e12, BytesPerSecond: 5e11}
	var measured []measurement
	for _, s := range syntheticSamples() {
		if n := s.node(t); kernel.Lower(n, kernel.Options{}, "").Family == kernel.FamilyMap {
			estimate, err := cuda.New(cuda.Options{}).Estimate(n, truth)
			require.NoError(t, err)
			measured = append(measured, measurement{n, float64(estimate.Cost.PerRun.Execution)})
		}
	}
	assert.Less(t, fit(t, cuda.Options{}, fitted, kernel.FamilyMap, measured), 0.02)
	assert.InEpsilon(t, 5e11, fitted.Kernels[kernel.FamilyMap].BytesPerSecond, 0.03)
}

func calibrateKernels(t *testing.T, device *costmodel.Device) {
	for _, options := range []cuda.Options{{}, {TF32: true}} {
		w := &stopwatch{TB: t, session: openOn(t, cuda.Serial(options), device)}
		byFamily := map[string][]measurement{}
		for _, s := range syntheticSamples() {
			n := s.node(t)
			family := kernel.Lower(n, kernel.Options{Library: true, TF32: options.TF32}, "").Family
			if options.TF32 == (family == kernel.FamilyTF32) {
				m := measurement{n, max(w.node(s), 1)}
				byFamily[family] = append(byFamily[family], m)
				t.Logf("%s: %v takes %.0f ns", family, s, m.time)
			}
		}
		// A library's epilogue is priced as a map, which sorts first.
		for _, family := range slices.Sorted(maps.Keys(byFamily)) {
			left := fit(t, options, device, family, byFamily[family])
			t.Logf("%s: fitted within %.0f%%", family, 100*(math.Exp(left)-1))
		}
	}
	device.Kernels[costmodel.DefaultFamily] = device.Kernels[kernel.FamilyMap]
}

// negations is a chain of tiny kernels with nothing to copy.
func negations(w *stopwatch, kernels int) *whole {
	return w.repeated(newSample(ir.Float32, core.Neg, ir.Shape{32}), kernels)
}

// calibrateRegion splits the time of an empty graph by what one direct launch costs, and what waiting adds to it.
func calibrateRegion(t *testing.T, device *costmodel.Device) {
	const many = 201
	device.Region.PerRun.Queue = 0 // Everything is captured.
	graphs := &stopwatch{TB: t, session: openOn(t, cuda.Serial(cuda.Options{}), device)}
	direct := &stopwatch{TB: t, session: openOn(t, cuda.Options{Direct: true}, device)}
	directOne, graphOne := direct.run(negations(direct, 1)), graphs.run(negations(graphs, 1))
	launch := (direct.run(negations(direct, many)) - directOne) / (many - 1)
	node := (graphs.run(negations(graphs, many)) - graphOne) / (many - 1)
	wait := max(directOne-launch-node, 0)
	t.Logf("one kernel takes %.0f ns directly and %.0f captured; each more %.0f and %.0f", directOne, graphOne, launch, node)

	rates := device.Kernels[costmodel.DefaultFamily]
	rates.Overhead = int64(threeDigits(launch))
	device.Kernels["launch"] = rates
	device.Region.PerRun.Synchronization = int64(threeDigits(wait))
	device.Region.PerRun.Queue = int64(threeDigits(max(graphOne-node-wait, 0)))

	program := negations(graphs, 20)
	compiled, start := program.compile(t, graphs.session), time.Now()
	require.NoError(t, compiled.Run(t.Context(), 0, program.frame))
	device.Region.Once.Compile = int64(threeDigits(float64(time.Since(start))))
}

// calibrateLinks times what importing or exporting a value adds to a region, the host's copy to staging included.
func calibrateLinks(t *testing.T, machine *costmodel.Machine) {
	const small, large = 1 << 10, 4 << 20
	w := &stopwatch{TB: t, session: open(t, cuda.Options{})}
	region := func(bytes int, imports, exports bool) float64 {
		b := irtest.NewBuilder(1)
		x := w.constant(b, ir.Type{DType: ir.Float32, Shape: ir.Shape{bytes / 4}})
		if imports {
			x = floats(b, bytes/4)
		}
		for range 4 {
			x = b.Apply(core.Neg, x)
		}
		if exports {
			return w.run(wholeOf(b, x))
		}
		return w.run(wholeOf(b))
	}
	for i := range machine.Links {
		link := &machine.Links[i]
		added := func(bytes int) float64 {
			return region(bytes, link.From == "cpu", link.To == "cpu") - region(bytes, false, false)
		}
		latency := max(added(small), 0)
		link.Latency, link.BytesPerSecond = int64(threeDigits(latency)), int64(threeDigits(1e9*large/(added(large)-latency)))
	}
}

// TestHardwareCalibration measures the first GPU, and writes it as a machine file to the path in BERTH_CALIBRATION.
func TestHardwareCalibration(t *testing.T) {
	path := os.Getenv("BERTH_CALIBRATION")
	if cudatest.Hardware(t); path == "" {
		t.Skip("BERTH_CALIBRATION is not set")
	}
	found, err := cuda.New(cuda.Options{}).Detect()
	require.NoError(t, err)
	machine, err := costmodel.Preset("h100")
	require.NoError(t, err)
	device := machine.Device("gpu0")
	calibrateKernels(t, device)
	calibrateRegion(t, device)
	calibrateLinks(t, machine)
	device.Model, device.Memory = found[0].Device.Model, found[0].Device.Memory
	device.Source, device.Confidence = costmodel.Calibrated, costmodel.Medium

	file, err := os.Create(path)
	require.NoError(t, err)
	require.NoError(t, machine.Write(file))
	require.NoError(t, file.Close())
	require.NoError(t, machine.Check())
}
