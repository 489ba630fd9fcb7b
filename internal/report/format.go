// Package report writes plans, explanations and counts for people to read.
package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/costmodel"
)

// Page collects text, aligning each run of rows as a table.
type Page struct {
	text  strings.Builder
	table *tabwriter.Writer
}

// Row adds a row of cells. They may hold names from a model.
func (p *Page) Row(cells ...string) {
	if p.table == nil {
		p.table = tabwriter.NewWriter(&p.text, 0, 0, 2, ' ', 0)
	}
	for i, cell := range cells {
		cells[i] = Safe(cell)
	}
	fmt.Fprintln(p.table, strings.Join(cells, "\t"))
}

// Linef ends the table, if there is one, and adds a line.
func (p *Page) Linef(format string, args ...any) {
	p.endTable()
	p.text.WriteString(Safe(fmt.Sprintf(format, args...)) + "\n")
}

// Gap adds an empty line.
func (p *Page) Gap() { p.Linef("") }

func (p *Page) endTable() {
	if p.table != nil {
		_ = p.table.Flush() // a strings.Builder does not fail
		p.table = nil
	}
}

// Print writes the page.
func (p *Page) Print(w io.Writer) error {
	p.endTable()
	var trimmed strings.Builder
	for line := range strings.Lines(p.text.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := io.WriteString(w, trimmed.String())
	return err
}

// Safe escapes, as Go does, what a terminal would act on or hide, so that a name from a model stays text.
func Safe(text string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			safe.WriteString(text[:size])
		} else {
			safe.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// Time returns nanoseconds to three figures.
func Time(ns int64) string {
	value, units := float64(ns), []string{"ns", "µs", "ms", "s"}
	for math.Abs(value) >= 999.5 && len(units) > 1 {
		value, units = value/1000, units[1:]
	}
	decimals := 0
	if size := math.Abs(value); units[0] != "ns" && size < 99.95 {
		if decimals = 1; size < 9.995 {
			decimals = 2
		}
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + " " + units[0]
}

// Bytes returns a size in binary units.
func Bytes(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// orDash formats a number that is usually left out when zero.
func orDash(n int64, format func(int64) string) string {
	if n == 0 {
		return "-"
	}
	return format(n)
}

func signed(ns int64) string {
	if ns > 0 {
		return "+" + Time(ns)
	}
	return Time(ns)
}

// Plural returns a count with its noun, as "1,000 runs".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return humanize.Comma(int64(n)) + " " + noun + "s"
}

// tally lists the commonest of items, as "53 Conv, 1 Gemm".
func tally(items []string) string {
	const most = 4
	counts := map[string]int{}
	for _, item := range items {
		counts[cmp.Or(item, "unnamed")]++
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, strconv.Itoa(counts[name])+" "+name)
	}
	if len(names) > most {
		parts = append(parts, "…")
	}
	return strings.Join(parts, ", ")
}

// Some lists the first few names.
func Some(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Total returns a sum that the solver has already checked for overflow.
func Total(c costmodel.Components) int64 {
	values := c.Values()
	return lo.Sum(values[:])
}

// Ops lists the commonest ops of some steps, as "53 Conv, 1 Gemm".
func Ops(steps []*Step) string {
	return tally(lo.Compact(lo.Map(steps, func(s *Step, _ int) string { return s.Op })))
}
