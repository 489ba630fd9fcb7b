package costmodel

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/berth/berth/ir"
)

// KernelProfile is what one node was measured to take over a number of runs.
type KernelProfile struct {
	Runs    int           `json:"runs"`
	Average time.Duration `json:"average_ns"`
	Median  time.Duration `json:"median_ns"`
	Min     time.Duration `json:"min_ns"`
	Max     time.Duration `json:"max_ns"`
	StdDev  time.Duration `json:"std_dev_ns"` // of the population
	// MemoryBandwidth is the node's bytes read and written per second, and GFLOPS its two operations for
	// each FMA and one for each Div, in billions per second. Both are at the median time.
	MemoryBandwidth float64 `json:"memory_bandwidth_bytes_per_second"`
	GFLOPS          float64 `json:"gflops"`
	// OptimalBlockSize is the fastest that a search found: threads per block on a GPU, and the rows of a tile on a
	// CPU. It is zero for a kernel that has no blocks.
	OptimalBlockSize int `json:"optimal_block_size"`
	// ExtendedMetrics has whatever else the provider knows of the kernel.
	ExtendedMetrics map[string]float64 `json:"extended_metrics,omitempty"`
}

// NewKernelProfile sums up the times that this work took.
func NewKernelProfile(work ir.Work, times []time.Duration) (KernelProfile, error) {
	if len(times) == 0 {
		return KernelProfile{}, errors.New("a profile needs at least one time")
	}
	sorted := slices.Sorted(slices.Values(times))
	if sorted[0] < 0 {
		return KernelProfile{}, fmt.Errorf("a time of %v: %w", sorted[0], ErrNegative)
	}
	samples := make([]float64, len(sorted))
	for i, t := range sorted {
		samples[i] = float64(t)
	}
	mean, deviation := stat.PopMeanStdDev(samples, nil)
	low, high := sorted[(len(sorted)-1)/2], sorted[len(sorted)/2]
	p := KernelProfile{
		Runs: len(sorted), Average: time.Duration(mean), Median: low + (high-low)/2, Min: sorted[0], Max: sorted[len(sorted)-1],
	}
	if len(sorted) > 1 {
		p.StdDev = time.Duration(deviation)
	}
	if seconds := p.Median.Seconds(); seconds > 0 {
		p.MemoryBandwidth = (float64(work.BytesRead) + float64(work.BytesWritten)) / seconds
		p.GFLOPS = (2*float64(work.Total(ir.FMA)) + float64(work.Total(ir.Div))) / seconds / 1e9
	}
	return p, nil
}

// Confidence is high for 8 or more runs that deviate by at most 10% of their mean, and low for a single run or above 50%.
func (p KernelProfile) Confidence() Confidence {
	switch {
	case p.Runs < 2 || p.StdDev > p.Average/2:
		return Low
	case p.Runs >= 8 && p.StdDev <= p.Average/10:
		return High
	}
	return Medium
}

// Refine returns e with the profile's median as its execution time per run. Every other component stays.
// A profile of low confidence changes nothing.
func (e Estimate) Refine(p KernelProfile) Estimate {
	if confidence := p.Confidence(); confidence != Low {
		e.Cost.PerRun.Execution, e.Source, e.Confidence = int64(p.Median), Profiled, confidence
	}
	return e
}
