package tune

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
)

// maxRetries bounds how often a noisy round is taken again, so that a search on a noisy machine still ends.
const maxRetries = 2

// step is the work that a rival is waiting for.
type step int

const (
	settled step = iota
	measure
	validate // it has passed both rounds, but not in this process
)

// standing is a rival's result, and what would advance it.
type standing struct {
	Result
	next  step
	stage int     // the round that it has reached
	ratio float64 // of the latest round, if that has a pair
}

// judge draws conclusions from evidence. It runs nothing.
type judge struct {
	policy     StackPolicy
	candidates []Candidate
	order      []int // the rivals that fit the workspace, by predicted time
	evidence
}

func newJudge(policy StackPolicy, candidates []Candidate) judge {
	order := lo.Filter(lo.RangeFrom(1, len(candidates)-1), func(index, _ int) bool {
		return policy.fits(candidates[index])
	})
	predicted := func(index int) time.Duration { return cmp.Or(candidates[index].Predicted, math.MaxInt64) }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(predicted(a), predicted(b)) })
	return judge{policy, candidates, order, newEvidence()}
}

// standings has the order of the candidates, with the reference's left empty.
func (j judge) standings() (standings []standing, winner int) {
	standings = make([]standing, len(j.candidates))
	for _, index := range j.order {
		standings[index] = j.alone(index)
		if standings[index].Verdict == Won && (winner == 0 || standings[index].ratio < standings[winner].ratio) {
			winner = index
		}
	}
	for rank, index := range j.order {
		rival := &standings[index]
		switch {
		case winner != 0 && index != winner && j.outrun(index, *rival, standings[winner].ratio):
			rival.next, rival.Verdict = settled, Outrun
			rival.Reason = fmt.Sprintf("%.2fx the reference's speed, against the winner's %.2fx",
				rival.Speedup, standings[winner].Speedup)
		case rival.next == measure && rank+1 >= j.policy.MaxCandidates:
			rival.next, rival.Verdict = settled, Skipped
			rival.Reason = fmt.Sprintf("only %d candidates are measured, in order of predicted time",
				j.policy.MaxCandidates)
		}
	}
	return standings, winner
}

// outrun says whether a rival that is still in the running has a full round that does not beat the leader's ratio.
func (j judge) outrun(index int, rival standing, leader float64) bool {
	if rival.Verdict == Won || rival.next == validate {
		return rival.ratio >= leader
	}
	if rival.Verdict != Pending || rival.stage != confirmation {
		return false
	}
	screened, _ := j.records[j.candidates[index].id()].Rounds[screening].score()
	return screened >= leader
}

// alone judges a rival against the reference, as if there were no others.
func (j judge) alone(index int) standing {
	id := j.candidates[index].id()
	record := j.records[id]
	check, checked := j.checks[id]
	rival := j.timed(record)
	switch {
	case record.Barred != "":
		rival.next, rival.Verdict, rival.Reason = settled, record.Barred, record.Reason
	case check.barred != "":
		rival.next, rival.Verdict, rival.Reason = settled, check.barred, check.reason
	case rival.Verdict == Won && !checked:
		rival.next, rival.Verdict, rival.Reason = validate, Pending, "fast enough, but not yet validated"
	case rival.Verdict == Won && check.unverified:
		rival.Reason += ", not validated: " + check.reason
	}
	return rival
}

// timed judges a rival by its times only.
func (j judge) timed(record record) standing {
	var rival standing
	for stage, pairs := range record.Rounds {
		rival.stage = stage
		rival.summarize(pairs)
		switch needed := j.policy.pairsIn(stage); {
		case len(pairs) < needed:
			rival.next, rival.Verdict = measure, Pending
			rival.Reason = fmt.Sprintf("%d of %d %s pairs", len(pairs), needed,
				[...]string{"screening", "confirming"}[stage])
			return rival
		case rival.RelativeMAD > j.policy.MaxRelativeMAD:
			rival.next, rival.Verdict = lo.Ternary(record.Retries < maxRetries, measure, settled), Noisy
			rival.Reason = fmt.Sprintf("its times deviate by %.3g%%, and %.3g%% is allowed",
				100*rival.RelativeMAD, 100*j.policy.MaxRelativeMAD)
			return rival
		case rival.ratio*j.policy.MinSpeedup > 1 || rival.ratio >= 1:
			rival.Verdict = TooSlow
			rival.Reason = fmt.Sprintf("%.3fx the reference's speed, and %gx is required",
				rival.Speedup, j.policy.MinSpeedup)
			return rival
		}
	}
	rival.Verdict, rival.Reason = Won, fmt.Sprintf("%.2fx the reference's speed", rival.Speedup)
	return rival
}

func (s *standing) summarize(pairs round) {
	if len(pairs) == 0 {
		return
	}
	s.ratio, s.RelativeMAD = pairs.score()
	s.Pairs, s.Speedup = len(pairs), 1/s.ratio
	s.Median = median(lo.Map(pairs, func(p pair, _ int) time.Duration { return p.Candidate }))
}

// next picks the rival to work on, or 0: the fastest that awaits validation, then the first unmeasured one not yet
// tried.
func (j judge) next(tried map[int]bool) (int, step) {
	standings, _ := j.standings()
	waiting := lo.Filter(j.order, func(index, _ int) bool { return standings[index].next == validate })
	if len(waiting) > 0 {
		return lo.MinBy(waiting, func(a, b int) bool { return standings[a].ratio < standings[b].ratio }), validate
	}
	for _, index := range j.order {
		if j.policy.Mode == Explore && standings[index].next == measure && !tried[index] {
			return index, measure
		}
	}
	return 0, settled
}

// report explains the standings. stopped is why the pending rivals are so.
func (j judge) report(subject subject, stopped string) Report {
	standings, winner := j.standings()
	report := Report{Winner: winner, Complete: true, subject: subject}
	for index, candidate := range j.candidates {
		result := standings[index].Result
		switch {
		case index == 0:
			result = j.referenceResult(standings, winner)
		case !j.policy.fits(candidate):
			result.Verdict, result.Reason = TooLarge, excess(candidate, j.policy)
		case result.Verdict == Pending:
			result.Reason = stopped + ": " + result.Reason
		}
		result.Name = candidate.Name
		report.Results = append(report.Results, result)
		report.Complete = report.Complete && standings[index].next == settled
	}
	if winner != 0 {
		report.promoted = j.candidates[winner].id()
		report.Unverified = j.checks[report.promoted].unverified
	}
	return report
}

func (j judge) referenceResult(standings []standing, winner int) Result {
	result := Result{Verdict: Won, Reason: "the reference, which no rival has beaten", Speedup: 1}
	if winner != 0 {
		result.Verdict, result.Reason = Outrun, fmt.Sprintf("the winner has %.2fx its speed", standings[winner].Speedup)
	}
	var times []time.Duration
	for _, index := range j.order {
		rounds := j.records[j.candidates[index].id()].Rounds
		for _, pair := range slices.Concat(rounds[:]...) {
			times = append(times, pair.Reference)
		}
	}
	if len(times) > 0 {
		result.Pairs, result.Median = len(times), median(times)
	}
	return result
}

func excess(candidate Candidate, policy StackPolicy) string {
	if candidate.Workspace == nil {
		return fmt.Sprintf("needs an unknown workspace, and the limit is %d bytes", *policy.WorkspaceLimit)
	}
	return fmt.Sprintf("needs %d bytes of workspace, and the limit is %d", *candidate.Workspace, *policy.WorkspaceLimit)
}
