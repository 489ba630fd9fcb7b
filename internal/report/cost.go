package report

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// Counts is the work of a graph: in total, by op type and by node, in the terms of the source model.
type Counts struct {
	ContractionFMA int64    `json:"contraction_fma"`
	Total          Amount   `json:"total"`
	ByOp           []Amount `json:"by_op"`   // the most multiply-adds first
	ByNode         []Amount `json:"by_node"` // in running order
}

// Amount is the work of some nodes.
type Amount struct {
	Name         string           `json:"name,omitempty"`
	Op           string           `json:"op,omitempty"`
	Nodes        int              `json:"nodes"`
	Counts       map[string]int64 `json:"counts"` // by "FMA(float32)" and the like
	BytesRead    int64            `json:"bytes_read"`
	BytesWritten int64            `json:"bytes_written"`
	// Estimate marks a guess at an unknown operator, or a bound on shapes that depend on data.
	Estimate bool `json:"estimate,omitempty"`

	work ir.Work
}

// Count sums the work of an annotated graph.
func Count(g *ir.Graph) Counts {
	source := func(n *ir.Node) ir.Source { return lo.FirstOr(n.Sources, ir.Source{Name: n.Name, Op: n.Op.Name()}) }
	counts := Counts{ByOp: []Amount{}, ByNode: []Amount{}}
	for _, nodes := range lo.PartitionBy(g.Nodes, source) {
		amount := sum(lo.Map(nodes, func(n *ir.Node, _ int) Amount {
			_, guessed := n.Op.(core.Opaque)
			return Amount{work: n.Work, Estimate: guessed || n.Deferred}
		}))
		amount.Name, amount.Op, amount.Nodes = source(nodes[0]).Name, source(nodes[0]).Op, 1
		counts.ByNode = append(counts.ByNode, amount)
	}
	for _, amounts := range lo.PartitionBy(counts.ByNode, func(a Amount) string { return a.Op }) {
		amount := sum(amounts)
		if amount.Op = amounts[0].Op; amount.Op == "LSTM" || amount.Op == "GRU" {
			amount.work.Contraction = 0 // they expand into products, but are not the model's products
		}
		counts.ByOp = append(counts.ByOp, amount)
	}
	slices.SortStableFunc(counts.ByOp, byWork)
	counts.Total = sum(counts.ByOp)
	counts.ContractionFMA = counts.Total.work.Contraction
	return counts
}

func sum(amounts []Amount) Amount {
	all := Amount{Counts: map[string]int64{}}
	for _, a := range amounts {
		all.work.Add(a.work)
		all.Nodes, all.Estimate = all.Nodes+a.Nodes, all.Estimate || a.Estimate
	}
	for cost, n := range all.work.Counts {
		all.Counts[cost.String()] = n
	}
	all.BytesRead, all.BytesWritten = all.work.BytesRead, all.work.BytesWritten
	return all
}

func byWork(a, b Amount) int {
	return cmp.Or(cmp.Compare(b.work.Total(ir.FMA), a.work.Total(ir.FMA)), cmp.Compare(b.BytesWritten, a.BytesWritten))
}

// Page returns the counts, with every node or only the largest.
func (c Counts) Page(everyNode bool) *Page {
	p := &Page{}
	p.Row("TOTAL", "COUNT")
	for _, cost := range c.Total.work.Costs() {
		p.Row(cost.String(), humanize.Comma(c.Total.work.Counts[cost]))
	}
	p.Row("FMA in convolutions, products and attention", humanize.Comma(c.ContractionFMA))
	p.Gap()
	p.Row("OP", "NODES", "FMA", "DIV", "BUFFER", "PARAMS", "READ", "WRITTEN")
	for _, a := range c.ByOp {
		a.row(p, a.Op, strconv.Itoa(a.Nodes))
	}
	nodes := c.ByNode
	if !everyNode && len(nodes) > maxRows {
		nodes = slices.SortedStableFunc(slices.Values(nodes), byWork)[:maxRows]
	}
	p.Gap()
	p.Row("NODE", "OP", "FMA", "DIV", "BUFFER", "PARAMS", "READ", "WRITTEN")
	for _, a := range nodes {
		a.row(p, a.Name, a.Op)
	}
	if rest := len(c.ByNode) - len(nodes); rest > 0 {
		p.Linef("… and %s; --nodes lists them all", Plural(rest, "smaller node"))
	}
	if c.Total.Estimate {
		p.Linef("* An estimate: the operator is unknown, or its shapes depend on data and are taken at their bound.")
	}
	return p
}

func (a Amount) row(p *Page, first, second string) {
	cells := []string{first + lo.Ternary(a.Estimate, " *", ""), second}
	for _, kind := range []ir.CostKind{ir.FMA, ir.Div, ir.Buffer, ir.Params} {
		cells = append(cells, orDash(a.work.Total(kind), humanize.Comma))
	}
	p.Row(append(cells, orDash(a.BytesRead, Bytes), orDash(a.BytesWritten, Bytes))...)
}
