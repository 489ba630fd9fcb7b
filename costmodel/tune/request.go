package tune

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"
)

const maxCandidates = 4096

// Scope is the size of the thing chosen. It keeps cache entries apart.
type Scope string

// The scopes.
const (
	Operator    Scope = "operator"    // one operator's kernel
	Region      Scope = "region"      // the lowering of a group of operators
	Application Scope = "application" // a whole program's plan
)

// Request is one choice to make.
type Request struct {
	Scope Scope
	// Operation names what is computed, and Workload all else that its speed depends on: shapes, types, layouts.
	Operation, Workload string
	// Environment identifies the hardware, driver, build and thread count. If empty, nothing is stored on disk.
	Environment string
	// Devices names every device that a candidate uses. The selection has them to itself while it runs trials.
	Devices []string
	// Candidates holds the reference and then its rivals, in any order: 4096 at most.
	Candidates []Candidate
}

// Candidate is one way to do the work.
type Candidate struct {
	// Name is unique in its request, and means the same thing in every process.
	Name string
	// Revision changes when the implementation does, which voids its measurements and bans.
	Revision string
	// Predicted orders the search, cheapest first. Zero is unknown, and goes last.
	Predicted time.Duration
	// Workspace is the scratch memory needed, in bytes. Nil is unknown.
	Workspace *int64
	// Prepare compiles and allocates, untimed. It is called only if the candidate must run, and at most the
	// reference and one rival are prepared at a time.
	Prepare func(context.Context) (Trial, error)
}

// Trial is a prepared candidate. Every run of every candidate must see the same inputs. Only Run is required.
type Trial struct {
	// Reset comes before each run, untimed. It restores what a run changes, and should overwrite any output buffer
	// that candidates share, or one that writes nothing would pass.
	Reset func(context.Context) error
	// Run does the work once and waits for it. The time it returns is used only under [DeviceTime].
	Run func(context.Context) (onDevice time.Duration, err error)
	// Outputs reads everything that the last run produced. The buffers may be reused by the next run.
	Outputs func(context.Context) ([]Output, error)
	// Close releases what Prepare took. It is called after failures too.
	Close func() error
}

func (c Candidate) id() string { return fmt.Sprintf("%q %q", c.Name, c.Revision) }

func (r Request) validate(policy StackPolicy) error {
	switch {
	case r.Scope != Operator && r.Scope != Region && r.Scope != Application:
		return invalid("scope %q is not operator, region or application", r.Scope)
	case r.Operation == "":
		return invalid("the request names no operation")
	case len(r.Devices) == 0 || slices.Contains(r.Devices, ""):
		return invalid("%q must name its devices", r.Operation)
	case len(r.Candidates) == 0 || len(r.Candidates) > maxCandidates:
		return invalid("%q has %d candidates, and must have 1 to %d", r.Operation, len(r.Candidates), maxCandidates)
	}
	seen := make(map[string]bool, len(r.Candidates))
	for index, candidate := range r.Candidates {
		switch {
		case candidate.Name == "":
			return invalid("candidate %d has no name", index)
		case seen[candidate.Name]:
			return invalid("two candidates are named %q", candidate.Name)
		case candidate.Prepare == nil:
			return invalid("candidate %q has no Prepare", candidate.Name)
		case candidate.Predicted < 0, candidate.Workspace != nil && *candidate.Workspace < 0:
			return invalid("candidate %q has a negative time or workspace", candidate.Name)
		}
		seen[candidate.Name] = true
	}
	if reference := r.Candidates[0]; !policy.fits(reference) {
		return invalid("the reference %q %s", reference.Name, excess(reference, policy))
	}
	return nil
}

// subject is what a request is remembered under.
type subject struct {
	key     string
	devices []string // sorted, without repeats
	durable bool     // whether it may go to disk
}

// subject leaves the rivals out of the key. Each is measured against the reference alone, so adding, dropping or
// revising one keeps what is known of the others.
func (r Request) subject(policy StackPolicy) subject {
	devices := slices.Compact(slices.Sorted(slices.Values(r.Devices)))
	key := digest(fmt.Appendf(nil, "%q %q %q %q %q %s %s",
		r.Scope, r.Operation, r.Workload, r.Environment, devices, r.Candidates[0].id(), policy.AccuracyKey()))
	return subject{key: key, devices: devices, durable: r.Environment != ""}
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
