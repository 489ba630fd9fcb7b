package tune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
)

// runner calls a prepared candidate's functions, and puts its name on their errors.
type runner struct {
	search *search
	name   string
	trial  Trial
}

func (r *runner) blame(err error) error {
	if err == nil {
		return nil
	}
	return &TrialError{Candidate: r.name, Err: err}
}

func (s *search) prepare(ctx context.Context, candidate Candidate) (*runner, error) {
	prepared := &runner{search: s, name: candidate.Name}
	trial, err := candidate.Prepare(ctx)
	if err != nil {
		return nil, prepared.blame(err)
	}
	prepared.trial = trial
	return prepared, nil
}

// close adds any trouble in closing to the error that the work ended with.
func (r *runner) close(result *error) {
	if r == nil || r.trial.Close == nil {
		return
	}
	switch err := r.blame(r.trial.Close()); {
	case *result == nil:
		*result = err
	case errors.Is(err, ErrDevice) && !errors.Is(*result, ErrDevice):
		*result = err
	case err != nil:
		r.search.tuner.logger.Warn("cannot close a tuning candidate", "error", err)
	}
}

// run returns the time that the policy asks for.
func (r *runner) run(ctx context.Context) (time.Duration, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if r.trial.Run == nil {
		return 0, r.blame(invalid("its trial has no Run"))
	}
	if r.trial.Reset != nil {
		if err := r.trial.Reset(ctx); err != nil {
			return 0, r.blame(err)
		}
	}
	r.search.runs++
	now := r.search.tuner.now
	start := now()
	elapsed, err := r.trial.Run(ctx)
	if r.search.policy.Timing == EndToEnd {
		elapsed = now().Sub(start)
	}
	return elapsed, r.blame(err)
}

// time is run for a sample, which must be positive to make a ratio.
func (r *runner) time(ctx context.Context) (time.Duration, error) {
	elapsed, err := r.run(ctx)
	if err == nil && elapsed <= 0 {
		err = r.blame(fmt.Errorf("%s time %w: %q took %v", r.search.policy.Timing, ErrUnavailable, r.name, elapsed))
	}
	return elapsed, err
}

func (r *runner) outputs(ctx context.Context) ([]Output, error) {
	if r.trial.Outputs == nil {
		return nil, r.blame(fmt.Errorf("outputs %w: %q has no Outputs", ErrUnavailable, r.name))
	}
	outputs, err := r.trial.Outputs(ctx)
	if err == nil && slices.ContainsFunc(outputs, func(output Output) bool { return output.elements == nil }) {
		err = invalid("an output was not made by Floats or Exact")
	}
	return outputs, r.blame(err)
}

// snapshot copies the outputs, since a rival may write into the same buffers.
func (r *runner) snapshot(ctx context.Context) ([]Output, error) {
	outputs, err := r.outputs(ctx)
	if err != nil {
		return nil, err
	}
	size := lo.SumBy(outputs, func(output Output) int64 { return output.elements.bytes() })
	switch limit := r.search.policy.Tolerance.MaxBytes; {
	case size == 0:
		return nil, r.blame(fmt.Errorf("outputs %w: the reference gave nothing to compare", ErrUnavailable))
	case size > limit/2:
		return nil, r.blame(fmt.Errorf("outputs %w: two sets of %d bytes exceed Tolerance.MaxBytes, %d",
			ErrUnavailable, size, limit))
	}
	return lo.Map(outputs, func(output Output, _ int) Output { return Output{output.elements.clone()} }), nil
}

// agrees compares the outputs of the last run, which must have been this runner's.
func (r *runner) agrees(ctx context.Context, want []Output) error {
	got, err := r.outputs(ctx)
	if err != nil {
		return err
	}
	return r.blame(compare(got, want, r.search.policy.Tolerance))
}
