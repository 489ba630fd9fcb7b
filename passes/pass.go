package passes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/ir"
)

// Pass is one step of compilation.
//
// When an executable meets a new input shape, the passes from [Specialize] on run again on a new unit,
// so a pass keeps no state of its own. One that changes the graph belongs before [Annotate].
type Pass struct {
	Name     string
	Doc      string
	Requires []*Pass // run first, unless they have run
	Run      func(ctx context.Context, u *Unit) error

	stage stage
	// rebind, if set, takes Run's place when only the input shapes have changed and the placement is kept.
	rebind func(ctx context.Context, u *Unit) error
}

// A stage orders berth's own passes: once one has run, none of an earlier stage may.
type stage uint8

const (
	anyStage stage = iota
	rewriting
	planning
	lowering
)

// Pipeline returns the passes that [Compile] runs, in order.
func Pipeline() []*Pass {
	return []*Pass{Specialize, Fold, CSE, DeadCode, Fuse, Annotate, Enumerate, Place, Partition, Allocate, Tune, Lower}
}

// Run runs passes on u, in order. It verifies the graph before the first and after each,
// so an error names the pass that broke it.
func Run(ctx context.Context, u *Unit, passes ...*Pass) error {
	if ctx == nil || u == nil {
		return errors.New("the context or the unit is nil")
	}
	if err := ir.Verify(u.Graph); err != nil {
		return err
	}
	for _, p := range passes {
		if err := u.runWithRequired(ctx, p, nil); err != nil {
			return err
		}
	}
	return nil
}

func (u *Unit) runWithRequired(ctx context.Context, p *Pass, waiting []*Pass) error {
	switch {
	case p == nil || p.Run == nil:
		return errors.New("a pass has no Run function")
	case slices.Contains(waiting, p):
		return fmt.Errorf("pass %s requires itself", p.Name)
	}
	for _, required := range p.Requires {
		if !slices.Contains(u.ran, required) {
			if err := u.runWithRequired(ctx, required, append(waiting, p)); err != nil {
				return err
			}
		}
	}
	for _, earlier := range u.ran {
		if p.stage != anyStage && earlier.stage > p.stage {
			return fmt.Errorf("pass %s cannot follow %s, whose result it would outdate", p.Name, earlier.Name)
		}
	}
	if err := u.run(ctx, p, p.Run, true); err != nil || u.Options.Dump == nil {
		return err
	}
	return u.Options.Dump(p, u)
}

// run runs one pass by the given function. An error from one of berth's own is about the model, and says so by itself.
func (u *Unit) run(ctx context.Context, p *Pass, run func(context.Context, *Unit) error, verify bool) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil { // passes, ops and providers come from third parties too
			err = fmt.Errorf("pass %s failed: %v", p.Name, cause)
		}
	}()
	if err := run(ctx, u); err != nil {
		if p.stage == anyStage {
			return fmt.Errorf("pass %s: %w", p.Name, err)
		}
		return err
	}
	u.ran = append(u.ran, p)
	if verify && p.stage <= rewriting {
		if err := ir.Verify(u.Graph); err != nil {
			return fmt.Errorf("pass %s broke the graph: %w", p.Name, err)
		}
	}
	return nil
}
