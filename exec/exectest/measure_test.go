package exectest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
)

// measuredToy has two variants of every kernel, and profiles that fault may spoil.
type measuredToy struct {
	toy
	fault func(timings []exec.Timing, exported []byte) []exec.Timing
}

func (measuredToy) Lowerings() []string { return []string{"only"} }

func (measuredToy) Variants(*ir.Node, *costmodel.Device) []exec.Variant {
	return []exec.Variant{{Name: "first"}, {Name: "second"}}
}

func (p measuredToy) Open(*costmodel.Device) (exec.Session, error) { return p, nil }

func (p measuredToy) Compile(_ context.Context, program *exec.Program) (exec.Compiled, error) {
	return measuredProgram{toyProgram{p.toy, program, make([][]byte, program.ValueCount)}, p}, nil
}

type measuredProgram struct {
	toyProgram
	provider measuredToy
}

func (p measuredProgram) Profile(ctx context.Context, index int, frame *exec.Frame) ([]exec.Timing, error) {
	region, err := p.Regions[index], p.Run(ctx, index, frame)
	var timings []exec.Timing
	for _, n := range region.Nodes {
		timings = append(timings, exec.Timing{Node: n, Variant: exec.Variant{Name: "first"}})
		if p.Variants[n] == "second" {
			timings[len(timings)-1].Variant.Name = "second"
		}
	}
	return p.provider.fault(timings, frame.Host[region.Exports[0].ID]), err
}

func TestProfilesAndVariantsAreChecked(t *testing.T) {
	both := func(s *suite) { s.profile(); s.variants() }
	sound := measuredToy{fault: func(timings []exec.Timing, _ []byte) []exec.Timing { return timings }}
	assert.Empty(t, failures(t, sound, nil, both))
	for want, fault := range map[string]func([]exec.Timing, []byte) []exec.Timing{
		"nodes in order": func(timings []exec.Timing, _ []byte) []exec.Timing { return timings[1:] },
		"1ns adapting":   func(timings []exec.Timing, _ []byte) []exec.Timing { timings[0].Adapting++; return timings },
		`want "second"`:  func(timings []exec.Timing, _ []byte) []exec.Timing { timings[0].Variant.Name = "first"; return timings },
		"are wrong":      func(timings []exec.Timing, exported []byte) []exec.Timing { spoil(exported); return timings },
	} {
		assert.Contains(t, failures(t, measuredToy{fault: fault}, nil, both), want)
	}
}
