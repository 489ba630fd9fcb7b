package passes

import (
	"context"

	"github.com/berth/berth/placement"
)

// Place solves the placement problem, or follows the plan in the options.
var Place = &Pass{
	Name: "place", Doc: "choose each node's device and the order", Requires: []*Pass{Enumerate},
	Run: place, rebind: nothing, stage: planning,
}

// Estimates are not good enough to leave the host for less than this.
const (
	marginNanoseconds = 5000
	marginShare       = 0.025
)

// PlacementOptions returns the options that [Place] solves with, for further questions about the same problem.
func (u *Unit) PlacementOptions() []placement.Option {
	return append([]placement.Option{placement.WithMargin(marginNanoseconds, marginShare)}, u.Options.Placement...)
}

func place(ctx context.Context, u *Unit) (err error) {
	if u.Options.Plan != nil {
		u.Plan, err = u.Options.Plan.follow(u)
		return err
	}
	u.Plan, err = placement.Solve(ctx, u.Problem, u.PlacementOptions()...)
	return err
}
