package placement

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

// ReadPlan reads a plan in JSON. Only its format and regions must be there, and other tools may add fields of their
// own. Nothing that the file claims is checked: pass the plan to [Price] for that.
func ReadPlan(r io.Reader) (*Plan, error) {
	c, err := newCursor(r)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	c.checkFormat(planFormat)
	plan := readPlan(c)
	if c.err != nil {
		return nil, fmt.Errorf("%w plan: %w", ErrInvalid, c.err)
	}
	return plan, nil
}

func readPlan(c *cursor) *Plan {
	p := &Plan{}
	c.object(func(key []byte) bool {
		switch string(key) {
		case "regions":
			p.Regions = orEmpty(list(c, readRegion))
		case "state":
			p.State = byName(c, (*cursor).string)
		case "streamed":
			p.Streamed = byName(c, func(c *cursor) []string { return list(c, (*cursor).string) })
		case "cost":
			c.object(func(key []byte) bool { return readCostField(c, key, &p.Cost) })
		case "total_ns":
			p.Total = c.count()
		case "lower_bound_ns":
			p.LowerBound = c.count()
		case "optimal":
			p.Optimal = c.bool()
		case "held":
			readExtra(c, &p.Held)
		case "copies":
			readExtra(c, &p.Copies)
		case "peak_memory_bytes":
			readExtra(c, &p.PeakMemory)
		case "baselines":
			readExtra(c, &p.Baselines)
		default:
			c.skip()
			return !bytes.EqualFold(key, []byte("streamed")) // passing over that would change the plan unnoticed
		}
		return true
	}, "regions")
	return p
}

func readRegion(c *cursor) (r Region) {
	c.object(func(key []byte) bool {
		switch string(key) {
		case "device":
			r.Device = c.string()
		case "nodes":
			r.Nodes = orEmpty(list(c, (*cursor).string))
		default:
			c.skip()
		}
		return true
	}, "device", "nodes")
	return r
}

// readExtra reads a field that berth adds to the format. Another tool may use its name for something else, which is
// passed over like any unknown field.
func readExtra[T Hold | []Copy | map[string]int64 | Baselines](c *cursor, field *T) {
	if c.err != nil {
		return
	}
	c.peek()
	start := c.at
	c.skip()
	var value T
	if json.Unmarshal(c.text[start:c.at], &value) == nil {
		*field = value
	}
}
