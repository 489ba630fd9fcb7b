package tune_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/berth/berth/costmodel/tune"
)

// Four ways to add up 1 to 1000. Each reports a made-up device time, so that the output is the same everywhere.
func Example() {
	const count = 1000
	variant := func(name string, takes time.Duration, sum func() int) tune.Candidate {
		return tune.Candidate{Name: name, Prepare: func(context.Context) (tune.Trial, error) {
			result := make([]int, 1)
			return tune.Trial{
				Run: func(context.Context) (time.Duration, error) {
					result[0] = sum()
					return takes, nil
				},
				Outputs: func(context.Context) ([]tune.Output, error) { return []tune.Output{tune.Exact(result)}, nil },
			}, nil
		}}
	}
	loop := func() (sum int) {
		for term := range count + 1 {
			sum += term
		}
		return sum
	}

	policy := tune.DefaultPolicy()
	policy.Timing = tune.DeviceTime
	tuner, err := tune.New(policy, tune.Options{})
	if err != nil {
		log.Fatal(err)
	}
	report, err := tuner.Select(context.Background(), tune.Request{
		Scope: tune.Operator, Operation: "sum", Workload: fmt.Sprint(count), Devices: []string{"cpu"},
		Candidates: []tune.Candidate{
			variant("loop", 400*time.Nanosecond, loop),
			variant("same loop", 396*time.Nanosecond, loop),
			variant("formula", 20*time.Nanosecond, func() int { return count * (count + 1) / 2 }),
			variant("shortcut", 10*time.Nanosecond, func() int { return count * count / 2 }),
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
	// Output:
	// candidate  verdict   median  why
	// loop       outrun    400ns   the winner has 20.00x its speed
	// same loop  too-slow  396ns   1.010x the reference's speed, and 1.05x is required
	// formula    won       20ns    20.00x the reference's speed
	// shortcut   wrong     -       outputs differ: output 0: element 0 is 500000, want 500500
}
