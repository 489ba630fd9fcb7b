package tune_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/costmodel/tune"
)

const ms = time.Millisecond

// lab is a machine on which time passes only when a fake runs.
type lab struct {
	t       *testing.T
	policy  tune.StackPolicy
	folder  string
	elapsed atomic.Int64
	ran     []string
	open    int
	log     bytes.Buffer
}

func newLab(t *testing.T) *lab {
	l := &lab{t: t, policy: tune.DefaultPolicy()}
	t.Cleanup(func() { assert.Zero(t, l.open, "trials left open") })
	return l
}

func labWithFolder(t *testing.T) *lab {
	l := newLab(t)
	l.folder = t.TempDir()
	return l
}

func (l *lab) now() time.Time { return time.Unix(1e9, l.elapsed.Load()) }

func (l *lab) pass(d time.Duration) { l.elapsed.Add(int64(d)) }

func (l *lab) warnings() int { return strings.Count(l.log.String(), "level=WARN") }

// tuner stands for a new process.
func (l *lab) tuner() *tune.Tuner {
	tuner, err := tune.New(l.policy, tune.Options{
		Folder: l.folder, Now: l.now, Logger: slog.New(slog.NewTextHandler(&l.log, nil)),
	})
	require.NoError(l.t, err)
	return tuner
}

// fake describes a candidate. Its functions are given the number of runs since it was prepared, the current included.
type fake struct {
	name     string
	takes    time.Duration
	varies   func(run int) float64 // a factor on takes
	onDevice time.Duration
	gives    func(run int) []tune.Output
	fails    func(ctx context.Context, run int) error
}

func always(values ...float32) func(int) []tune.Output {
	return func(int) []tune.Output { return []tune.Output{tune.Floats(values)} }
}

func failsAt(at int, err error) func(context.Context, int) error {
	return func(_ context.Context, run int) error { return lo.Ternary(run == at, err, nil) }
}

func reference() fake { return fake{name: "reference", takes: 100 * ms} }

func fast() fake { return fake{name: "fast", takes: 50 * ms} }

func (l *lab) candidate(f fake) tune.Candidate {
	if f.gives == nil {
		f.gives = always(1, 2, 100)
	}
	return tune.Candidate{Name: f.name, Prepare: func(context.Context) (tune.Trial, error) {
		l.open++
		runs := 0
		return tune.Trial{
			Run: func(ctx context.Context) (time.Duration, error) {
				runs++
				l.ran = append(l.ran, f.name)
				factor := 1.0
				if f.varies != nil {
					factor = f.varies(runs)
				}
				l.pass(time.Duration(factor * float64(f.takes)))
				if f.fails != nil {
					return f.onDevice, f.fails(ctx, runs)
				}
				return f.onDevice, nil
			},
			Outputs: func(context.Context) ([]tune.Output, error) { return f.gives(runs), nil },
			Close:   func() error { l.open--; return nil },
		}, nil
	}}
}

func (l *lab) request(fakes ...fake) tune.Request {
	return tune.Request{
		Scope: tune.Operator, Operation: "matmul", Workload: "8x8", Environment: "lab", Devices: []string{"gpu0"},
		Candidates: lo.Map(fakes, func(f fake, _ int) tune.Candidate { return l.candidate(f) }),
	}
}

func (l *lab) ask(tuner *tune.Tuner, request tune.Request) tune.Report {
	l.t.Helper()
	report, err := tuner.Select(l.t.Context(), request)
	require.NoError(l.t, err)
	require.Equal(l.t, 1, lo.Count(verdicts(report), tune.Won), "%v", report)
	require.Equal(l.t, tune.Won, report.Results[report.Winner].Verdict)
	for _, result := range report.Results {
		require.NotEmpty(l.t, result.Reason)
	}
	return report
}

// choose asks a new tuner.
func (l *lab) choose(fakes ...fake) tune.Report {
	l.t.Helper()
	return l.ask(l.tuner(), l.request(fakes...))
}

// verdict is what a new tuner makes of one rival.
func (l *lab) verdict(rival fake) tune.Verdict {
	l.t.Helper()
	return l.choose(reference(), rival).Results[1].Verdict
}

func verdicts(report tune.Report) []tune.Verdict {
	return lo.Map(report.Results, func(result tune.Result, _ int) tune.Verdict { return result.Verdict })
}
