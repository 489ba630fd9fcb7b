package placement

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/berth/berth/costmodel"
)

const (
	problemFormat = "berth.problem/1"
	planFormat    = "berth.plan/1"
)

// ReadProblem reads a problem in JSON. An unknown, repeated or missing field, or a number that is negative or too
// large, gives an [ErrInvalid] that names its place. [Problem.Validate] and [Solve] check how the parts fit together.
func ReadProblem(r io.Reader) (*Problem, error) {
	c, err := newCursor(r)
	if err != nil {
		return nil, fmt.Errorf("reading the problem: %w", err)
	}
	c.checkFormat(problemFormat)
	problem := readProblem(c)
	if c.err != nil {
		return nil, fmt.Errorf("%w problem: %w", ErrInvalid, c.err)
	}
	return problem, nil
}

// ReadPlan reads a plan in JSON. Only its format and regions must be there, and other tools may add fields of their
// own. Nothing that the file claims is checked: pass the plan to [Price] for that.
func ReadPlan(r io.Reader) (*Plan, error) {
	c, err := newCursor(r)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	c.checkFormat(planFormat)
	c.object(func([]byte) bool { c.skip(); return true }, "regions")
	plan := &Plan{}
	if err = c.err; err == nil {
		err = json.Unmarshal(c.text, plan)
	}
	if err != nil {
		return nil, fmt.Errorf("%w plan: %w", ErrInvalid, err)
	}
	return plan, nil
}

// WriteProblem writes a problem as indented JSON.
func WriteProblem(w io.Writer, problem *Problem) error { return writeJSON(w, problem) }

// WritePlan writes a plan as indented JSON.
func WritePlan(w io.Writer, plan *Plan) error { return writeJSON(w, plan) }

func writeJSON(w io.Writer, document json.Marshaler) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}

// MarshalJSON adds the name of the format, and writes absent lists as empty ones.
func (p *Problem) MarshalJSON() ([]byte, error) {
	type fields Problem
	whole := fields{p.Runs, orEmpty(p.Devices), orEmpty(p.Links), orEmpty(p.Values), append([]Node{}, p.Nodes...)}
	for i := range whole.Nodes {
		node := &whole.Nodes[i]
		node.Inputs, node.Outputs = orEmpty(node.Inputs), orEmpty(node.Outputs)
	}
	return json.Marshal(struct {
		Format string `json:"format"`
		fields
	}{problemFormat, whole})
}

// MarshalJSON adds the name of the format.
func (p *Plan) MarshalJSON() ([]byte, error) {
	type fields Plan
	whole := fields(*p)
	whole.Regions = orEmpty(whole.Regions)
	return json.Marshal(struct {
		Format string `json:"format"`
		fields
	}{planFormat, whole})
}

func orEmpty[T string | Device | costmodel.Link | Value | Region](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// checkFormat looks at the format before anything else, since a newer one may have fields that this one lacks.
func (c *cursor) checkFormat(want string) {
	if c.err != nil {
		return
	}
	if c.peek() != '{' {
		c.fail(fmt.Errorf("expected an object with \"format\": %q", want))
		return
	}
	start, got := c.at, ""
	for c.at++; c.err == nil && got == "" && c.peek() != '}'; {
		if string(c.quoted()) == "format" {
			got = c.string()
		} else {
			c.skip()
		}
	}
	family, _, _ := strings.Cut(want, "/")
	version, _ := strconv.Atoi(strings.TrimPrefix(got, family+"/"))
	switch {
	case got == want:
		c.at = start
	case got == "":
		c.fail(fmt.Errorf("missing field \"format\", which should be %q", want))
	case version > 1:
		c.fail(fmt.Errorf("format %q is newer than %q, which this version of berth reads: upgrade berth", got, want))
	default:
		c.fail(fmt.Errorf("format is %q, not %q", got, want))
	}
}

func readProblem(c *cursor) *Problem {
	p := &Problem{}
	c.object(func(key []byte) bool {
		switch string(key) {
		case "format":
			c.skip()
		case "runs":
			p.Runs = c.count()
		case "devices":
			p.Devices = list(c, readDevice)
		case "links":
			p.Links = list(c, readLink)
		case "values":
			p.Values = list(c, readValue)
		case "nodes":
			p.Nodes = list(c, readNode)
		default:
			return false
		}
		return true
	}, "runs", "devices")
	return p
}

func readDevice(c *cursor) (d Device) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "name":
			d.Name = c.string()
		case "memory_bytes":
			d.Memory = optional(c, (*cursor).count)
		case "region":
			c.object(func(key []byte) bool { return readCostField(c, key, &d.Region) })
		default:
			return false
		}
		return true
	}, "name")
	return d
}

func readLink(c *cursor) (l costmodel.Link) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "from":
			l.From = c.string()
		case "to":
			l.To = c.string()
		case "latency_ns":
			l.Latency = c.count()
		case "bytes_per_second":
			l.BytesPerSecond = c.count()
		default:
			return false
		}
		return true
	}, "from", "to", "bytes_per_second")
	return l
}

func readValue(c *cursor) (v Value) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "name":
			v.Name = c.string()
		case "bytes":
			v.Bytes = c.count()
		case "constant":
			v.Constant = c.bool()
		case "streamable":
			v.Streamable = c.bool()
		case "starts_on":
			v.StartsOn = c.string()
		case "ends_on":
			v.EndsOn = c.string()
		case "carries":
			v.Carries = c.string()
		default:
			return false
		}
		return true
	}, "name", "bytes")
	return v
}

func readNode(c *cursor) (n Node) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "name":
			n.Name = c.string()
		case "op":
			n.Op = c.string()
		case "inputs":
			n.Inputs = list(c, (*cursor).string)
		case "outputs":
			n.Outputs = list(c, (*cursor).string)
		case "candidates":
			n.Candidates = byDevice(c, readCandidate)
		case "excluded":
			n.Excluded = byDevice(c, readExclusion)
		default:
			return false
		}
		return true
	}, "name")
	return n
}

func byDevice[T Candidate | Exclusion](c *cursor, read func(*cursor) T) map[string]T {
	entries := make(map[string]T)
	c.object(func(device []byte) bool {
		if absent, entry := c.null(), read(c); !absent {
			entries[string(device)] = entry
		}
		return true
	})
	return entries
}

func readCandidate(c *cursor) (candidate Candidate) {
	c.object(func(key []byte) bool {
		if string(key) == "workspace_bytes" {
			candidate.Workspace = c.count()
			return true
		}
		return readCostField(c, key, &candidate.Cost)
	})
	return candidate
}

func readExclusion(c *cursor) (e Exclusion) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "pinned":
			e.Pinned = c.bool()
		case "reason":
			e.Reason = c.string()
		case "candidate":
			e.Candidate = optional(c, readCandidate)
		default:
			return false
		}
		return true
	})
	return e
}

func readCostField(c *cursor, key []byte, cost *costmodel.Cost) bool {
	switch string(key) {
	case "once":
		cost.Once = readComponents(c)
	case "per_run":
		cost.PerRun = readComponents(c)
	default:
		return false
	}
	return true
}

func readComponents(c *cursor) (parts costmodel.Components) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "compile_or_prepare_ns":
			parts.Compile = c.count()
		case "upload_ns":
			parts.Upload = c.count()
		case "allocation_ns":
			parts.Allocation = c.count()
		case "queue_ns":
			parts.Queue = c.count()
		case "execution_ns":
			parts.Execution = c.count()
		case "synchronization_ns":
			parts.Synchronization = c.count()
		case "download_ns":
			parts.Download = c.count()
		case "downstream_ns":
			parts.Downstream = c.count()
		default:
			return false
		}
		return true
	})
	return parts
}
