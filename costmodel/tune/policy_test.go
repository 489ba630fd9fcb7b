package tune_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/costmodel/tune"
)

func TestDefaultPolicy(t *testing.T) {
	assert.Equal(t, tune.StackPolicy{
		Mode: tune.Explore, Timing: tune.EndToEnd, RequireValidation: true,
		Tolerance: tune.Tolerance{Absolute: 1e-4, Relative: 1e-3, MaxBytes: 64 << 20},
		Warmups:   2, Samples: 7, MaxCandidates: 32, Budget: 30 * time.Second, MinSpeedup: 1.05, MaxRelativeMAD: 0.15,
		Capacity: 1024, MaxParallelTunes: 1, TTL: 168 * time.Hour, RegressionPairs: 7, RegressionRatio: 1.15,
	}, tune.DefaultPolicy())
}

// with returns the default policy with one field changed.
func with(field string, value any) tune.StackPolicy {
	policy := tune.DefaultPolicy()
	target := reflect.ValueOf(&policy).Elem().FieldByName(field)
	if !target.IsValid() {
		target = reflect.ValueOf(&policy.Tolerance).Elem().FieldByName(field)
	}
	target.Set(reflect.ValueOf(value).Convert(target.Type()))
	return policy
}

func TestRangesAndAccuracyKey(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, test := range []struct {
		field     string
		good, bad []any
		inKey     bool
	}{
		{"Mode", []any{tune.CacheOnly, tune.ReferenceOnly}, []any{"", "fast"}, false},
		{"Timing", []any{tune.DeviceTime}, []any{""}, true},
		{"RequireValidation", []any{false}, nil, true},
		{"Absolute", []any{0, math.Nextafter(1e-4, 1)}, []any{-1, nan, inf}, true},
		{"Relative", []any{0}, []any{-1, nan, inf}, true},
		{"MaxBytes", []any{1}, []any{0}, false},
		{"Warmups", []any{1, 100}, []any{0, 101}, false},
		{"Samples", []any{3, 101}, []any{1, 4, 103}, false},
		{"MaxCandidates", []any{1, 4096}, []any{0, 4097}, false},
		{"Budget", []any{1}, []any{0}, false},
		{"MinSpeedup", []any{1}, []any{0.99, nan, inf}, true},
		{"MaxRelativeMAD", []any{0}, []any{-0.1, nan, inf}, true},
		{"WorkspaceLimit", []any{new(int64(0))}, []any{new(int64(-1))}, true},
		{"Capacity", []any{1, 65536}, []any{0, 65537}, false},
		{"MaxParallelTunes", []any{2, 256}, []any{0, 257}, false},
		{"TTL", []any{1}, []any{0}, false},
		{"RegressionPairs", []any{3, 101}, []any{1, 4, 103}, false},
		{"RegressionRatio", []any{1.001}, []any{1, nan, inf}, false},
	} {
		for _, value := range test.good {
			policy := with(test.field, value)
			assert.NoError(t, policy.Validate())
			assert.Equal(t, test.inKey, policy.AccuracyKey() != tune.DefaultPolicy().AccuracyKey(), test.field)
		}
		for _, value := range test.bad {
			_, err := tune.New(with(test.field, value), tune.Options{})
			assert.ErrorIs(t, err, tune.ErrInvalid, "%s = %v", test.field, value)
			assert.ErrorContains(t, err, test.field)
		}
	}
}

func TestSettingMode(t *testing.T) {
	l := newLab(t)
	l.folder = filepath.Join(t.TempDir(), "cache")
	l.policy.Mode = tune.CacheOnly
	miss := l.choose(reference(), fast())
	assert.Zero(t, miss.Runs)
	assert.False(t, miss.Complete)
	assert.Contains(t, miss.Results[1].Reason, "cache-only")
	assert.NoDirExists(t, l.folder)

	l.policy.Mode = tune.Explore
	assert.Equal(t, tune.Won, l.verdict(fast()))

	l.policy.Mode = tune.CacheOnly
	hit := l.choose(reference(), fast(), fake{name: "new", takes: ms})
	assert.Equal(t, []tune.Verdict{tune.Outrun, tune.Won, tune.Pending}, verdicts(hit))

	l.policy.Mode = tune.ReferenceOnly
	ignored := l.choose(reference(), fast())
	assert.Zero(t, ignored.Winner)
	assert.Zero(t, ignored.Runs)
}

func TestSettingTiming(t *testing.T) {
	l := newLab(t)
	fakes := []fake{
		{name: "reference", takes: 100 * ms, onDevice: 40 * ms},
		{name: "light launch", takes: 50 * ms, onDevice: 45 * ms},
		{name: "light kernel", takes: 200 * ms, onDevice: 10 * ms},
		{name: "no events", takes: 99 * ms},
	}
	assert.Equal(t, 1, l.choose(fakes...).Winner)
	l.policy.Timing = tune.DeviceTime
	assert.Equal(t, []tune.Verdict{tune.Outrun, tune.TooSlow, tune.Won, tune.Unavailable}, verdicts(l.choose(fakes...)))
}

func TestSettingRequireValidation(t *testing.T) {
	for opaque := range 2 {
		l := newLab(t)
		request := l.request(reference(), fast())
		alter(&request.Candidates[opaque], func(trial *tune.Trial) { trial.Outputs = nil })
		assert.Equal(t, []tune.Verdict{tune.Won, tune.Unavailable}, verdicts(l.ask(l.tuner(), request)))

		l.policy.RequireValidation = false
		report := l.ask(l.tuner(), request)
		assert.Equal(t, 1, report.Winner)
		assert.True(t, report.Unverified)
		assert.False(t, l.choose(reference(), fast()).Unverified)
	}
}

func TestSettingTolerance(t *testing.T) {
	l := newLab(t)
	offSmall, offLarge := fast(), fast()
	offSmall.gives, offLarge.gives = always(1.25, 2, 100), always(1, 2, 101)
	for tolerance, want := range map[tune.Tolerance][2]tune.Verdict{
		{MaxBytes: 24}:                 {tune.Wrong, tune.Wrong},
		{MaxBytes: 24, Absolute: 0.25}: {tune.Won, tune.Wrong},
		{MaxBytes: 24, Relative: 0.02}: {tune.Wrong, tune.Won},
		{MaxBytes: 24, Absolute: 1}:    {tune.Won, tune.Won},
		{MaxBytes: 23, Absolute: 1}:    {tune.Unavailable, tune.Unavailable},
	} {
		l.policy.Tolerance = tolerance
		assert.Equal(t, want, [2]tune.Verdict{l.verdict(offSmall), l.verdict(offLarge)}, "%+v", tolerance)
	}
}

func TestSettingWarmups(t *testing.T) {
	l := newLab(t)
	cold := fast()
	cold.varies = func(run int) float64 { return lo.Ternary(run <= 9, 4.0, 1) }
	assert.Equal(t, tune.TooSlow, l.verdict(cold))
	l.policy.Warmups = 9
	assert.Equal(t, tune.Won, l.verdict(cold))
}

func TestSettingSamples(t *testing.T) {
	l := labWithFolder(t)
	pairs := func() []int {
		report := l.choose(reference(), fast(), fake{name: "slow", takes: 200 * ms})
		return []int{report.Results[1].Pairs, report.Results[2].Pairs}
	}
	l.policy.Samples = 3
	assert.Equal(t, []int{7, 3}, pairs())
	l.policy.Samples = 9
	assert.Equal(t, []int{19, 9}, pairs(), "a stored search is topped up")
	l.policy.Samples = 5
	assert.Equal(t, []int{19, 9}, pairs(), "a more thorough search is used whole")
}

func TestSettingMaxCandidates(t *testing.T) {
	l := labWithFolder(t)
	fakes := []fake{reference(), fast(), {name: "fastest", takes: 10 * ms}}
	l.policy.MaxCandidates = 2
	assert.Equal(t, []tune.Verdict{tune.Outrun, tune.Won, tune.Skipped}, verdicts(l.choose(fakes...)))
	assert.NotContains(t, l.ran, "fastest")
	l.policy.MaxCandidates = 3
	assert.Equal(t, 2, l.choose(fakes...).Winner)
}

func TestSettingBudget(t *testing.T) {
	l := newLab(t)
	l.policy.Budget = 4 * time.Second
	start := l.now()
	report := l.choose(reference(), fast(), fake{name: "fastest", takes: 10 * ms})
	assert.Equal(t, []tune.Verdict{tune.Outrun, tune.Won, tune.Pending}, verdicts(report))
	assert.Contains(t, report.Results[2].Reason, "budget")
	assert.False(t, report.Complete)
	assert.WithinRange(t, l.now(), start.Add(4*time.Second), start.Add(4*time.Second+110*ms), "over by one pair at most")
}

func TestSettingMinSpeedup(t *testing.T) {
	l := newLab(t)
	l.policy.MinSpeedup = 2
	assert.Equal(t, tune.Won, l.verdict(fast()))
	l.policy.MinSpeedup = 2.01
	assert.Equal(t, tune.TooSlow, l.verdict(fast()))
	l.policy.MinSpeedup = 1
	assert.Equal(t, tune.Won, l.verdict(fake{name: "barely", takes: 99 * ms}))
	assert.Equal(t, tune.TooSlow, l.verdict(fake{name: "tie", takes: 100 * ms}))
}

func jittery() fake {
	rival := fast()
	rival.varies = func(run int) float64 { return 0.75 + 0.25*float64(run%3) }
	return rival
}

func TestSettingMaxRelativeMAD(t *testing.T) {
	l := newLab(t)
	result := l.choose(reference(), jittery()).Results[1]
	assert.Equal(t, tune.Noisy, result.Verdict)
	assert.Equal(t, 0.25, result.RelativeMAD)
	l.policy.MaxRelativeMAD = 0.25
	assert.Equal(t, tune.Won, l.verdict(jittery()))
}

func TestSettingWorkspaceLimit(t *testing.T) {
	l := newLab(t)
	request := l.request(reference(), fast(), fake{name: "large", takes: 20 * ms}, fake{name: "unknown", takes: ms})
	for index, bytes := range []int64{0, 1024, 1025} {
		request.Candidates[index].Workspace = &bytes
	}
	l.policy.WorkspaceLimit = new(int64(1024))
	assert.Equal(t, []tune.Verdict{tune.Outrun, tune.Won, tune.TooLarge, tune.TooLarge},
		verdicts(l.ask(l.tuner(), request)))
	assert.ElementsMatch(t, []string{"reference", "fast"}, lo.Uniq(l.ran))

	_, err := l.tuner().Select(t.Context(), l.request(reference()))
	assert.ErrorIs(t, err, tune.ErrInvalid)
	assert.ErrorContains(t, err, "unknown workspace")

	l.policy.WorkspaceLimit = nil
	assert.Equal(t, 3, l.ask(l.tuner(), request).Winner)
}

func (l *lab) workload(name string) tune.Request {
	request := l.request(reference(), fast())
	request.Workload = name
	return request
}

func (l *lab) entries() []string {
	return lo.Must(filepath.Glob(filepath.Join(l.folder, "*.json")))
}

func TestSettingCapacity(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		l := newLab(t)
		l.policy.Capacity = 2
		tuner := l.tuner()
		measured := lo.Map([]string{"a", "b", "a", "c", "a", "b"}, func(name string, _ int) bool {
			return l.ask(tuner, l.workload(name)).Runs > 0
		})
		assert.Equal(t, []bool{true, true, false, true, false, true}, measured)
	})
	t.Run("disk", func(t *testing.T) {
		l := labWithFolder(t)
		l.policy.Capacity = 2
		l.ask(l.tuner(), l.workload("a"))
		oldest := l.entries()[0]
		require.NoError(t, os.Chtimes(oldest, time.Time{}, time.Now().Add(-time.Hour)))
		l.ask(l.tuner(), l.workload("b"))
		assert.FileExists(t, oldest)
		l.ask(l.tuner(), l.workload("c"))
		assert.NoFileExists(t, oldest)
		assert.Len(t, l.entries(), 2)
	})
}

// during returns a request whose rival calls do in its first run.
func (l *lab) during(do func(ctx context.Context)) tune.Request {
	rival := fast()
	rival.fails = func(ctx context.Context, run int) error {
		if run == 1 {
			do(ctx)
		}
		return nil
	}
	return l.request(reference(), rival)
}

func TestSettingMaxParallelTunes(t *testing.T) {
	for limit, want := range map[int]tune.Verdict{1: tune.Pending, 2: tune.Won} {
		l := newLab(t)
		l.policy.MaxParallelTunes = limit
		tuner := l.tuner()
		other := l.workload("other")
		other.Devices = []string{"gpu1"}
		var got tune.Verdict
		l.ask(tuner, l.during(func(context.Context) { got = l.ask(tuner, other).Results[1].Verdict }))
		assert.Equal(t, want, got)
	}
}

func TestSettingTTL(t *testing.T) {
	for age, want := range map[time.Duration]int{59 * time.Minute: 1, time.Hour: 0, -time.Minute: 0} {
		t.Run(fmt.Sprint(age), func(t *testing.T) {
			l := labWithFolder(t)
			l.policy.TTL = time.Hour
			tuner := l.tuner()
			l.ask(tuner, l.workload("a"))
			l.pass(age)
			l.policy.Mode = tune.CacheOnly
			assert.Equal(t, want, l.ask(l.tuner(), l.workload("a")).Winner, "on disk")
			assert.Equal(t, want == 1, l.ask(tuner, l.workload("a")).Runs == 0, "in memory")
		})
	}
}

// demotedAt feeds a winner's live times, against 100 ms, and returns the count of pairs that demoted it, or 0.
func (l *lab) demotedAt(times ...time.Duration) int {
	tuner := l.tuner()
	report := l.ask(tuner, l.workload("a"))
	for index, elapsed := range times {
		if lo.Must(tuner.Observe(report, 100*ms, elapsed*ms)) {
			assert.Equal(l.t, []tune.Verdict{tune.Won, tune.Banned}, verdicts(l.ask(tuner, l.workload("a"))))
			return index + 1
		}
	}
	assert.Equal(l.t, 1, l.ask(tuner, l.workload("a")).Winner)
	return 0
}

func TestSettingRegressionPairs(t *testing.T) {
	l := newLab(t)
	assert.Equal(t, 7, l.demotedAt(200, 200, 200, 200, 200, 200, 200))
	l.policy.RegressionPairs = 3
	assert.Equal(t, 3, l.demotedAt(200, 200, 200))
	assert.Zero(t, l.demotedAt(900, 50, 50, 900, 50, 50, 900), "outliers do not move a median")
	assert.Equal(t, 6, l.demotedAt(50, 50, 50, 50, 200, 200), "the window slides")
}

func TestSettingRegressionRatio(t *testing.T) {
	l := newLab(t)
	l.policy.RegressionPairs, l.policy.RegressionRatio = 3, 1.5
	assert.Zero(t, l.demotedAt(150, 150, 150))
	assert.Equal(t, 3, l.demotedAt(151, 151, 151))
}
