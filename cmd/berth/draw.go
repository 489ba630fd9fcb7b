package main

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/planview"
	"github.com/berth/berth/placement"
)

// drawings are the files that a plan is drawn in.
type drawings struct{ html, dot string }

func addDrawingFlags(command *cobra.Command) *drawings {
	d := &drawings{}
	command.Flags().StringVar(&d.html, "html", "", "draw the plan as one self-contained page in `FILE`")
	command.Flags().StringVar(&d.dot, "dot", "", "write the plan's graph for Graphviz to `FILE`")
	return d
}

func (d *drawings) wanted() bool { return d.html != "" || d.dot != "" }

func (d *drawings) targets(document planview.Document) []target {
	return []target{{d.html, document.WriteHTML}, {d.dot, document.WriteDOT}}
}

func (s subject) document(path string) planview.Document {
	d := planview.Document{Plan: s.report(), Title: filepath.Base(path)}
	if s.unit == nil {
		return d
	}
	o := s.unit.Options
	for _, name := range slices.Sorted(maps.Keys(o.Dims)) {
		setting := fmt.Sprintf("%s=%d", name, o.Dims[name])
		if most, grows := o.MaxDims[name]; grows {
			setting += fmt.Sprintf(":%d", most)
		}
		d.Settings = append(d.Settings, setting)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Shapes)) {
		d.Settings = append(d.Settings, fmt.Sprintf("%s: %v", name, o.Shapes[name]))
	}
	return d
}

// drawSweep draws a sweep beside one plan: at the value that the flags give, or else at the last that has a plan.
func (d *drawings) drawSweep(
	ctx context.Context, s *settings, path, parameter string,
	spans []placement.Span, build func(int64) (*placement.Problem, error), options []placement.Option,
) error {
	size, given := s.options.Dims[parameter]
	swept := &planview.Sweep{Parameter: parameter, Spans: spans, At: int64(size)}
	if parameter == sweptRuns {
		swept.At, given = s.options.Runs, s.options.Runs != 0
	}
	if !given {
		last, _, fits := lo.FindLastIndexOf(spans, func(span placement.Span) bool { return span.Plan != nil })
		if !fits {
			return fmt.Errorf("there is no plan to draw: %w", spans[0].Err)
		}
		swept.At, s.options = last.To, sweptTo(s.options, parameter, last.To)
	}
	solved, err := s.solve(ctx, path)
	if err != nil {
		return fmt.Errorf("drawing the plan at %s=%d: %w", parameter, swept.At, err)
	}
	for _, x := range planview.Sample(spans) {
		point, err := placement.Sweep(ctx, x, x, build, options...)
		if err != nil {
			return err
		}
		swept.Points = append(swept.Points, planview.Point{At: x, Plan: point[0].Plan})
	}
	document := solved.document(path)
	document.Sweep = swept
	return s.files.writeAll(d.targets(document)...)
}
