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
