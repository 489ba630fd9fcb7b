package tune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

var errBudget = errors.New("the budget is spent")

// search is one call's trials. It holds the request's devices, and passes what it learns to the tuner as it goes.
type search struct {
	judge
	tuner   *Tuner
	subject subject

	start      time.Time
	progressed bool // whether a later call would have less to do
	runs       int

	reference *runner
	want      []Output
	blind     error // why want is missing
}

// run works until every rival is settled or the budget is spent.
func (s *search) run(ctx context.Context) (err error) {
	defer func() { s.reference.close(&err) }()
	s.start = s.tuner.now()
	tried := map[int]bool{}
	for {
		index, step := s.next(tried)
		if step == settled || step == measure && s.spent() {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if s.reference == nil {
			if err := s.startReference(ctx); err != nil {
				return err
			}
		}
		if step == measure {
			tried[index] = true
		}
		if err := s.advance(ctx, index, step); err != nil {
			return err
		}
	}
}

// spent waits for progress, so that repeated calls finish a search however small the budget is.
func (s *search) spent() bool { return s.progressed && s.tuner.now().Sub(s.start) >= s.policy.Budget }

// startReference warms the reference up and keeps its outputs, once it has given them twice.
func (s *search) startReference(ctx context.Context) (err error) {
	if s.reference, err = s.prepare(ctx, s.candidates[0]); err != nil {
		return err
	}
	if err := s.warm(ctx, s.reference, false); err != nil {
		return err
	}
	if s.want, err = s.reference.snapshot(ctx); unavailable(err) {
		s.blind = err
		return nil
	} else if err != nil {
		return err
	}
	if _, err := s.reference.run(ctx); err != nil {
		return err
	}
	if err = s.reference.agrees(ctx, s.want); errors.Is(err, errMismatch) {
		return s.reference.blame(fmt.Errorf("the reference disagrees with itself: %w", errors.Unwrap(err)))
	}
	return err
}

func unavailable(err error) bool { return errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrDevice) }

func (s *search) warm(ctx context.Context, candidate *runner, budgeted bool) error {
	for range s.policy.Warmups {
		if budgeted && s.spent() {
			return errBudget
		}
		if _, err := candidate.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// advance takes one step with a rival and files the outcome. It returns only errors that end the selection.
func (s *search) advance(ctx context.Context, index int, step step) error {
	candidate := s.candidates[index]
	id := candidate.id()
	before := s.records[id]
	outcome, err := s.try(ctx, index, step)

	var failure *TrialError
	if !errors.As(err, &failure) {
		failure = &TrialError{} // success, the budget or the context
	}
	own := failure.Candidate == candidate.Name
	switch {
	case errors.Is(err, ErrDevice):
		if own {
			s.bar(id, Banned, failure.Err)
		}
	case err == nil:
		if s.timed(s.records[id]).Verdict == Won {
			s.note(id, outcome)
		}
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, errBudget):
		err = nil
	case unavailable(err):
		s.note(id, check{barred: Unavailable, reason: failure.Err.Error()})
		s.progressed, err = true, nil
	case own && errors.Is(err, errMismatch):
		s.bar(id, Wrong, failure.Err)
		err = nil
	case own && step == validate:
		// It has worked before, so the cause may be this process's alone, such as a lack of memory.
		s.note(id, check{barred: Failed, reason: failure.Err.Error()})
		err = nil
	case own:
		s.bar(id, Failed, failure.Err)
		err = nil
	}
	if after := s.records[id]; after.Serial != before.Serial {
		s.tuner.keep(s.subject, id, after)
	}
	return err
}

func (s *search) note(id string, outcome check) {
	outcome.at = s.tuner.now()
	s.checks[id] = outcome
	s.tuner.recall(s.subject, func(known *memory) { known.checks[id] = outcome })
}

func (s *search) bar(id string, verdict Verdict, cause error) {
	s.update(id, func(r *record) { r.At, r.Barred, r.Reason = s.tuner.now(), verdict, cause.Error() })
	s.progressed = true
}

func (s *search) update(id string, change func(*record)) {
	record, known := s.records[id]
	if !known {
		record.At = s.tuner.now()
	}
	record.Serial++
	change(&record)
	s.records[id] = record
}

// try prepares and validates a rival, and measures it if that is the step.
func (s *search) try(ctx context.Context, index int, step step) (outcome check, err error) {
	if s.blind != nil && s.policy.RequireValidation {
		return check{}, s.blind
	}
	rival, err := s.prepare(ctx, s.candidates[index])
	if err != nil {
		return check{}, err
	}
	defer rival.close(&err)
	if err := s.warm(ctx, rival, step == measure); err != nil {
		return check{}, err
	}
	if outcome, err = s.verify(ctx, rival); err != nil || step == validate {
		return outcome, err
	}
	if err := s.sample(ctx, index, rival); err != nil || s.timed(s.records[s.candidates[index].id()]).Verdict != Won {
		return outcome, err
	}
	// State that builds up over runs may have made it wrong since.
	if _, err := rival.run(ctx); err != nil {
		return check{}, err
	}
	return s.verify(ctx, rival)
}

func (s *search) verify(ctx context.Context, rival *runner) (check, error) {
	err := s.blind
	if err == nil {
		err = rival.agrees(ctx, s.want)
	}
	if unavailable(err) && !s.policy.RequireValidation {
		return check{unverified: true, reason: errors.Unwrap(err).Error()}, nil
	}
	return check{}, err
}

// sample takes pairs until the rival has a verdict.
func (s *search) sample(ctx context.Context, index int, rival *runner) error {
	id := s.candidates[index].id()
	standings, winner := s.standings()
	if standing := standings[index]; standing.Verdict == Noisy {
		s.update(id, func(r *record) { r.Rounds[standing.stage], r.Retries = nil, r.Retries+1 })
	}
	for {
		standing := s.timed(s.records[id])
		if standing.Verdict != Pending || winner != 0 && s.outrun(index, standing, standings[winner].ratio) {
			return nil
		}
		if s.spent() {
			return errBudget
		}
		// Whichever runs second finds warmer caches, so they take turns.
		pairs := s.records[id].Rounds[standing.stage]
		taken, err := s.pair(ctx, rival, len(pairs)%2 == 0)
		if err != nil {
			return err
		}
		s.update(id, func(r *record) { r.Rounds[standing.stage] = append(slices.Clip(pairs), taken) })
		s.progressed = true
	}
}

func (s *search) pair(ctx context.Context, rival *runner, referenceFirst bool) (taken pair, err error) {
	first, second, firstTime, secondTime := s.reference, rival, &taken.Reference, &taken.Candidate
	if !referenceFirst {
		first, second, firstTime, secondTime = second, first, secondTime, firstTime
	}
	if *firstTime, err = first.time(ctx); err == nil {
		*secondTime, err = second.time(ctx)
	}
	return taken, err
}
