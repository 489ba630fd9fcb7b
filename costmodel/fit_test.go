package costmodel_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/ir"
)

func work(fmas int, bytes int64) ir.Work {
	w := ir.Work{BytesRead: bytes}
	w.Count(ir.FMA, ir.Float32, fmas)
	return w
}

func deviceOf(rates costmodel.Rates) *costmodel.Device {
	return &costmodel.Device{Kernels: map[string]costmodel.Rates{costmodel.DefaultFamily: rates}}
}

func execution(d *costmodel.Device, w ir.Work) int64 {
	return lo.Must(d.Estimate("any", w, 0)).Cost.PerRun.Execution
}

func TestFitFindsEachFamilysRatesDespiteOutliers(t *testing.T) {
	truths := map[string]costmodel.Rates{
		"fast": {Overhead: 2000, FMAPerSecond: 5e12, BytesPerSecond: 8e11},
		"slow": {Overhead: 150, FMAPerSecond: 2e8, BytesPerSecond: 3e9},
	}
	prior := costmodel.Rates{Overhead: 500, FMAPerSecond: 5e10, BytesPerSecond: 2e10}
	const spacing = 11
	for firstOutlier := range spacing {
		var samples []costmodel.Sample
		for _, family := range []string{"fast", "slow"} {
			for fmas := 1; fmas < 1e11; fmas *= 30 {
				for bytes := int64(1); bytes < 1e10; bytes *= 30 {
					w := work(fmas, bytes)
					slowdown := lo.Ternary[int64](len(samples)%spacing == firstOutlier, 3, 1)
					samples = append(samples, costmodel.Sample{
						Time:     time.Duration(execution(deviceOf(truths[family]), w) * slowdown),
						Estimate: func(d *costmodel.Device) (costmodel.Estimate, error) { return d.Estimate(family, w, 0) },
					})
				}
			}
		}
		d := deviceOf(prior)
		misfits, err := d.Fit(samples)
		require.NoError(t, err)
		for family, truth := range truths {
			where := fmt.Sprintf("%s, with the first outlier at %d", family, firstOutlier)
			assert.InEpsilon(t, truth.Overhead, d.Kernels[family].Overhead, 0.02, where)
			assert.InEpsilon(t, truth.FMAPerSecond, d.Kernels[family].FMAPerSecond, 0.02, where)
			assert.InEpsilon(t, truth.BytesPerSecond, d.Kernels[family].BytesPerSecond, 0.02, where)
			assert.Less(t, misfits[family], 0.02, where)
		}
		assert.Equal(t, prior, d.Kernels[costmodel.DefaultFamily], "a family without samples")
	}

	_, err := deviceOf(prior).Fit([]costmodel.Sample{{}})
	assert.ErrorContains(t, err, "positive time")
}

func TestWeightsAreReadAtTheSpeedOfTheCacheThatHoldsTheWholeModel(t *testing.T) {
	d := deviceOf(costmodel.Rates{FMAPerSecond: 1e9, BytesPerSecond: 1e9})
	d.Caches = []costmodel.Cache{{Bytes: 1 << 10, Speedup: 4}, {Bytes: 1 << 20, Speedup: 1}}
	for workingSet, want := range map[int64]int64{1000: 250, 1 << 15: 500, 1 << 30: 1000} {
		assert.InDelta(t, want, execution(d, ir.Work{BytesRead: 1000, BytesStored: 1000, WorkingSet: workingSet}), 1)
	}
	assert.EqualValues(t, 250, execution(d, ir.Work{BytesRead: 1000, WorkingSet: 1 << 30}), "an activation was just made")
}

func TestKernelProfile(t *testing.T) {
	w := work(2000, 900)
	w.BytesWritten = 900
	w.Count(ir.Div, ir.Float32, 500)
	p, err := costmodel.NewKernelProfile(w, []time.Duration{900, 200, 400, 400, 500, 400, 500, 700})
	require.NoError(t, err)
	assert.Equal(t, [5]time.Duration{500, 450, 200, 900, 200}, [5]time.Duration{p.Average, p.Median, p.Min, p.Max, p.StdDev})
	assert.InEpsilon(t, 4e9, p.MemoryBandwidth, 1e-9)
	assert.InEpsilon(t, 10, p.GFLOPS, 1e-9)

	_, err = costmodel.NewKernelProfile(w, nil)
	assert.Error(t, err)
	_, err = costmodel.NewKernelProfile(w, []time.Duration{-1})
	assert.ErrorIs(t, err, costmodel.ErrNegative)
}

func TestProfilesRefineOnlyExecution(t *testing.T) {
	estimate := costmodel.Estimate{Source: costmodel.Prior, Confidence: costmodel.Low, Cost: costmodel.Cost{
		Once: costmodel.Components{Compile: 7}, PerRun: costmodel.Components{Execution: 5, Queue: 3},
	}}
	refine := func(times ...time.Duration) costmodel.Estimate {
		return estimate.Refine(lo.Must(costmodel.NewKernelProfile(ir.Work{}, times)))
	}
	want := estimate
	want.Cost.PerRun.Execution, want.Source, want.Confidence = 100, costmodel.Profiled, costmodel.Medium
	assert.Equal(t, want, refine(99, 100, 101))
	assert.Equal(t, costmodel.High, refine(99, 100, 101, 99, 100, 101, 100, 100).Confidence)
	assert.Equal(t, estimate, refine(100), "a single run")
	assert.Equal(t, estimate, refine(10, 100, 1000), "scattered runs")
}
