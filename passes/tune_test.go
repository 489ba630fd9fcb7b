package passes_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/costmodel/tune"
	"github.com/berth/berth/internal/mockdevice"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/passes"
)

func tuningRig(t *testing.T) *rig {
	r := newRig(t)
	r.host.Computes, r.npu.Computes = true, true
	r.options.Dims["batch"] = 8
	return r
}

func (r *rig) explore(t *testing.T, g *ir.Graph, budget time.Duration) *passes.Unit {
	policy := tune.DefaultPolicy()
	policy.Budget, r.options.Tuning = budget, &policy
	defer func() { r.options.Tuning = nil }()
	return r.lower(t, g)
}

func verdicts(u *passes.Unit, scope tune.Scope) map[string]tune.Verdict {
	choice, _ := lo.Find(u.Choices, func(c passes.Choice) bool { return c.Scope == scope })
	return lo.SliceToMap(choice.Results, func(r tune.Result) (string, tune.Verdict) { return r.Name, r.Verdict })
}

func TestTuningChoosesKernelsAndLoweringsAndCompileUsesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := tuningRig(t), stack(t, 2, 48)
		r.options.Pins, r.npu.Direct = []passes.Pin{{Glob: "*", Device: "npu0"}}, 0.8
		r.slowNPU()
		r.npu.Kernels = map[string]mockdevice.Kernel{"fast": {Factor: 0.5}, "slow": {Factor: 2}, "wrong": {Factor: 0.1, Wrong: true}}
		untuned := timeOf(t, r.lower(t, g))

		tuned := r.explore(t, g, time.Minute)
		assert.Equal(t, map[string]tune.Verdict{"plain": tune.Outrun, "fast": tune.Won, "slow": tune.TooSlow, "wrong": tune.Wrong},
			verdicts(tuned, tune.Operator))
		assert.Equal(t, []string{"layer0", "layer1"}, tuned.Choices[0].Nodes, "equal nodes share a choice")
		assert.Equal(t, tune.Won, verdicts(tuned, tune.Region)["direct"])
		assert.Equal(t, tune.Won, verdicts(tuned, tune.Application)["tuned"])
		assert.InEpsilon(t, 0.8*float64(untuned-(1000+8*48*48)), float64(timeOf(t, tuned)), 0.01)

		later := r.lower(t, g)
		assert.Equal(t, timeOf(t, tuned), timeOf(t, later))
		requireRight(t, later.Executable, g, random(8, 48))
		requireRight(t, later.Executable, g, random(3, 48))

		r.npu.Kernels["fast"] = mockdevice.Kernel{Factor: 0.5, Wrong: true}
		requireRight(t, r.lower(t, g).Executable, g, random(8, 48)) // a stored winner is validated again

		r.options.NoCache = true
		assert.Equal(t, untuned, timeOf(t, r.lower(t, g)))
		assert.Empty(t, r.log.String())
	})
}

func TestTuningOverrulesAMispricedPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := tuningRig(t), stack(t, 3, 128)
		r.slowNPU()
		require.Equal(t, []string{"npu0"}, devicesOf(r.lower(t, g).Schedule))
		assert.Equal(t, []string{"cpu"}, devicesOf(r.explore(t, g, time.Minute).Schedule))
		later := r.lower(t, g)
		assert.Equal(t, []string{"cpu"}, devicesOf(later.Schedule))
		requireRight(t, later.Executable, g, random(8, 128))
	})
}

func TestKernelsThatDoNotSpeedUpTheWholeAreLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := tuningRig(t), stack(t, 1, 8)
		r.options.Pins, r.npu.Kernels = []passes.Pin{{Glob: "*", Device: "npu0"}}, map[string]mockdevice.Kernel{"fast": {Factor: 0.5}}
		r.npu.Truth.Device.Region.PerRun.Synchronization = 1e6
		u := r.explore(t, g, time.Minute)
		assert.Equal(t, tune.Won, verdicts(u, tune.Operator)["fast"])
		assert.Equal(t, tune.Won, verdicts(u, tune.Application)["untuned"])
		assert.Empty(t, u.Schedule.Programs["npu0"].Variants)
		assert.Empty(t, r.lower(t, g).Choices, "a later compilation does not even look")
	})
}

func TestTuningGoesOnWhereItsBudgetEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, g := tuningRig(t), stack(t, 1, 8)
		r.host.Kernels = map[string]mockdevice.Kernel{"fast": {Factor: 0.5}, "faster": {Factor: 0.3}}
		rounds := 1
		for ; verdicts(r.explore(t, g, 5*time.Microsecond), tune.Operator)["faster"] != tune.Won; rounds++ {
			require.Less(t, rounds, 100)
		}
		assert.Greater(t, rounds, 1)
	})
}
