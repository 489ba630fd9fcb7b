package tune

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
)

// pair is a run of the reference and a run of a rival, back to back, so that drift in the machine's speed cancels.
type pair struct {
	Reference time.Duration `json:"reference_ns"`
	Candidate time.Duration `json:"candidate_ns"`
}

type round []pair

// score returns the median of candidate/reference time, and the median absolute deviation as a share of it.
func (r round) score() (ratio, relativeMAD float64) {
	ratios := lo.Map(r, func(p pair, _ int) float64 { return float64(p.Candidate) / float64(p.Reference) })
	ratio = median(ratios)
	return ratio, median(lo.Map(ratios, func(each float64, _ int) float64 { return math.Abs(each - ratio) })) / ratio
}

func median[T float64 | time.Duration](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	low, high := sorted[(len(sorted)-1)/2], sorted[len(sorted)/2]
	return low + (high-low)/2
}

// The rounds that a rival must pass. The best of many screenings is likely to have been lucky, so promotion rests on
// fresh pairs.
const (
	screening = iota
	confirmation
)

func (p StackPolicy) pairsIn(stage int) int { return [...]int{p.Samples, 2*p.Samples + 1}[stage] }

// record is what any process has learned of one rival. It holds times, not conclusions, so that a search can be taken
// up at any pair and under other limits.
type record struct {
	At      time.Time `json:"at"`
	Serial  int       `json:"serial"` // counts updates
	Rounds  [2]round  `json:"rounds"`
	Retries int       `json:"retries,omitempty"` // rounds discarded as noisy
	Barred  Verdict   `json:"barred,omitempty"`  // Wrong, Failed or Banned
	Reason  string    `json:"reason,omitempty"`
}

// supersedes lets no measurement that was under way undo a ban.
func (r record) supersedes(other record) bool {
	if (r.Barred == "") != (other.Barred == "") {
		return r.Barred != ""
	}
	return r.Serial > other.Serial
}

// check is what this process found when it ran a rival. It is never stored.
type check struct {
	at         time.Time
	barred     Verdict // empty if it passed
	reason     string
	unverified bool
}

// evidence is all that is known of a request's rivals, by id.
type evidence struct {
	records map[string]record
	checks  map[string]check
}

func newEvidence() evidence { return evidence{map[string]record{}, map[string]check{}} }

func (e evidence) clone() evidence { return evidence{maps.Clone(e.records), maps.Clone(e.checks)} }

// merge adds the records that are news, and forgets all that has expired.
func (e evidence) merge(records map[string]record, policy StackPolicy, now time.Time) {
	maps.DeleteFunc(e.records, func(_ string, r record) bool { return !policy.fresh(r.At, now) })
	maps.DeleteFunc(e.checks, func(_ string, c check) bool { return !policy.fresh(c.at, now) })
	for id, offered := range records {
		if held, known := e.records[id]; policy.fresh(offered.At, now) && (!known || offered.supersedes(held)) {
			e.records[id] = offered
		}
	}
}
