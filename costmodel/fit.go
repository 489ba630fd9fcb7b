package costmodel

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/optimize"
	"gonum.org/v1/gonum/stat"
)

// Sample is the measured time of a node, with its provider's way of estimating it.
type Sample struct {
	Time     time.Duration
	Estimate func(*Device) (Estimate, error)
}

// Fit sets the overhead and the rates of each family that the samples' estimates name, so that they come closest to
// the measured times. It returns each family's median error, as a share of the time.
//
// A provider may price a part of a node, such as its epilogue, by another family. So families are fitted in the order
// of their first samples, and those that others lean on should come first.
func (d *Device) Fit(samples []Sample) (map[string]float64, error) {
	var order []string
	families := map[string][]Sample{}
	for _, s := range samples {
		if s.Estimate == nil || s.Time <= 0 {
			return nil, errors.New("a sample needs a positive time and an estimate")
		}
		estimate, err := s.Estimate(d)
		if err != nil {
			return nil, err
		}
		if families[estimate.Family] == nil {
			order = append(order, estimate.Family)
		}
		families[estimate.Family] = append(families[estimate.Family], s)
	}
	// Each family starts from its own prior, not from a relative that has been fitted meanwhile.
	priors := map[string]Rates{}
	for _, family := range order {
		priors[family] = d.Rates(family)
	}
	maps.Insert(priors, maps.All(d.Kernels))
	d.Kernels = priors
	misfits := map[string]float64{}
	for _, family := range order {
		if err := d.fitFamily(family, families[family]); err != nil {
			return nil, fmt.Errorf("fitting %q: %w", family, err)
		}
		misses := d.misses(families[family])
		for i, miss := range misses {
			misses[i] = math.Abs(math.Expm1(miss))
		}
		slices.Sort(misses)
		misfits[family] = stat.Quantile(0.5, stat.Empirical, misses, nil)
	}
	return misfits, nil
}

const (
	// A miss counts by its square up to about this logarithm of a ratio, and then in proportion, so that outliers count little.
	usualMiss = 0.1
	// What a figure pays for each squared logarithm that it lies from its start. It settles those that no sample decides.
	anchoring = 1e-5
	// Figures stay within this many powers of e of their start.
	reach = 12
)

// fitFamily searches the logarithms of the factors on the family's three figures.
func (d *Device) fitFamily(family string, samples []Sample) error {
	start := d.Kernels[family]
	set := func(x []float64, round func(float64) float64) {
		scale := func(figure, by float64) float64 { return round(figure * math.Exp(min(max(by, -reach), reach))) }
		d.Kernels[family] = Rates{
			Compile: start.Compile, Overhead: int64(scale(max(float64(start.Overhead), 100), x[0])),
			FMAPerSecond: scale(start.FMAPerSecond, x[1]), BytesPerSecond: scale(start.BytesPerSecond, x[2]),
		}
	}
	// Long kernels make up most of a model's time, but only short ones show the overhead.
	weights := make([]float64, len(samples))
	for i, s := range samples {
		weights[i] = math.Cbrt(float64(s.Time))
	}
	problem := optimize.Problem{Func: func(x []float64) float64 {
		set(x, math.Ceil)
		misses := d.misses(samples)
		for i, miss := range misses {
			misses[i] = math.Hypot(miss, usualMiss)
		}
		return stat.Mean(misses, weights) + anchoring*(x[0]*x[0]+x[1]*x[1]+x[2]*x[2])
	}}
	// Under a roofline, a rate that bounds no sample has no slope. So the search starts with each of them as the bound.
	level := -stat.Mean(d.misses(samples), weights)
	var best *optimize.Result
	for _, from := range [][]float64{{0, 0, 0}, {0, -level - 1, -level + 2}, {0, -level + 2, -level - 1}, {level, -level, -level}} {
		settings := &optimize.Settings{FuncEvaluations: 300, Converger: &optimize.FunctionConverge{Absolute: 1e-6, Iterations: 25}}
		result, err := optimize.Minimize(problem, from, settings, &optimize.NelderMead{SimplexSize: 0.7})
		if err != nil {
			return err
		}
		if best == nil || result.F < best.F {
			best = result
		}
	}
	set(best.X, threeFigures)
	return nil
}

// misses returns the logarithm of each sample's estimated over its measured time.
func (d *Device) misses(samples []Sample) []float64 {
	misses := make([]float64, len(samples))
	for i, s := range samples {
		estimate, err := s.Estimate(d)
		if err != nil { // the rates are so low that the time overflows
			estimate.Cost.PerRun.Execution = math.MaxInt64
		}
		misses[i] = math.Log(max(float64(estimate.Cost.PerRun.Execution), 1) / float64(s.Time))
	}
	return misses
}

func threeFigures(x float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(x, 100)))-2)
	return max(math.Round(x/unit), 1) * unit
}
