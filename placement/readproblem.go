package placement

import (
	"fmt"
	"io"

	"github.com/berth/berth/costmodel"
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
			n.Candidates = byName(c, readCandidate)
		case "excluded":
			n.Excluded = byName(c, readExclusion)
		default:
			return false
		}
		return true
	}, "name")
	return n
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
