// Package planview draws a plan: as one self-contained HTML page, or as a DOT graph.
//
// The page is laid out here and in its template. Its script only selects, filters and sorts.
package planview

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"io"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/placement"
)

// Past these limits the page leaves out the rest and says so. Its totals and charts always cover the whole plan.
const (
	maxNodes   = 10_000
	maxRegions = 2_000
	maxCopies  = 2_000
	maxLines   = 30_000 // edges within regions, and as many again between them
	maxName    = 240    // characters
)

// A Document is a plan with all that is shown beside it.
type Document struct {
	report.Plan
	Title    string
	Settings []string // what the plan was made at, such as "batch=8"
	Sweep    *Sweep   // optional
}

var (
	//go:embed page.html
	templates embed.FS
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// WriteHTML writes the page.
func (d Document) WriteHTML(w io.Writer) error {
	page, err := template.New("page.html").Funcs(template.FuncMap{
		"time": report.Time, "bytes": report.Bytes, "plural": report.Plural,
		"count": func(n int) string { return humanize.Comma(int64(n)) },
	}).ParseFS(templates, "page.html")
	if err != nil {
		return err
	}
	v := newView(d)
	hash, clock := sha256.Sum256([]byte(script)), v.clock()
	return page.Execute(w, struct {
		Style      template.CSS
		Script     template.JS
		ScriptHash string
		Summary    summary
		Timeline   timeline
		Graph      regionGraph
		Costs      costs
		Memory     []memoryChart
		Sweep      *sweepChart
		Nodes      nodeTable
		Copies     copyTable
	}{
		template.CSS(style), template.JS(script), base64.StdEncoding.EncodeToString(hash[:]),
		v.summary(), v.timeline(clock), v.regionGraph(), v.costs(), v.memoryCharts(clock), v.sweepChart(), v.nodeTable(), v.copyTable(),
	})
}

// A view is a document with the indexes that its sections share.
type view struct {
	Document
	*report.Flow
	plan         *placement.Plan
	regions      [][]*report.Step
	devices      map[string]device
	drawnRegions int
}

// A device is a name with its colour.
type device struct {
	Name  text
	Index int
	Class string
}

// The stylesheet has this many colours for accelerators.
const acceleratorColours = 6

func newView(d Document) *view {
	v := &view{Document: d, Flow: d.Flow(), plan: d.Plan.Plan, devices: map[string]device{}}
	for i, given := range d.Problem.Devices {
		v.devices[given.Name] = device{show(given.Name), i, "d" + strconv.Itoa(colourOf(i))}
	}
	first := 0
	for i, region := range v.plan.Regions {
		v.regions = append(v.regions, v.Steps[first:first+len(region.Nodes)])
		if first < maxNodes && i < maxRegions {
			v.drawnRegions++
		}
		first += len(region.Nodes)
	}
	return v
}

// colourOf keeps colour 0 for the host.
func colourOf(device int) int {
	return lo.Ternary(device == 0, 0, 1+(device-1)%acceleratorColours)
}

// drawn reports whether the graph has a row for s.
func (v *view) drawn(s *report.Step) bool { return s.Index < maxNodes && s.Region < v.drawnRegions }

// text has been through show. Every field that can hold a name from a model has this type.
type text string

// show escapes the characters that would be hidden or would reorder their line, and cuts the middle out of a long name.
func show(name string) text {
	runes := []rune(report.Safe(name))
	if len(runes) <= maxName {
		return text(runes)
	}
	return text(string(runes[:maxName/2]) + "…" + string(runes[len(runes)-maxName/2:]))
}

func showAll(names []string) []text {
	return lo.Map(names, func(name string, _ int) text { return show(name) })
}

// A coordinate prints with few digits.
type coordinate float64

func (c coordinate) String() string { return humanize.FtoaWithDigits(float64(c), 2) }

// percent returns part as a share of whole, from 0 to 100.
func percent[N int | int64 | float64](part, whole N) coordinate {
	if whole == 0 {
		return 0
	}
	return coordinate(100 * float64(part) / float64(whole))
}

func perRun(c placement.Candidate) int64 { return report.Total(c.PerRun) }
