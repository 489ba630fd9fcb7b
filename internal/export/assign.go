package export

import (
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/passes"
	"github.com/berth/berth/placement"
)

// Placed is a model whose own nodes have been put into the regions of a plan.
type Placed struct {
	*Model
	// Spread names the nodes, such as calls of functions, whose work the plan gives to several devices.
	// An export keeps each whole, where its largest share runs.
	Spread []string

	source   *ir.Graph
	inputs   []ir.Type // as planned
	host     string
	devices  []string // by region
	region   map[*node]int
	constant map[*node]bool // those that only depend on initializers
}

// A share is the part that a planned node takes in the work of one of the model's.
type share struct {
	region int
	work   int64
	leads  bool // it is named after that node, which was not merely fused into it
}

const anywhere = -1

// Place puts the model's nodes into the regions of u's plan. Source is the graph that u started from.
func (m *Model) Place(source *ir.Graph, u *passes.Unit) *Placed {
	p := &Placed{
		Model: m, source: source, host: u.Problem.Devices[0].Name, region: map[*node]int{}, constant: map[*node]bool{},
		inputs:  lo.Map(u.Graph.Inputs, func(port ir.Port, _ int) ir.Type { return port.Value.Type }),
		devices: lo.Map(u.Plan.Regions, func(r placement.Region, _ int) string { return r.Device }),
	}
	if len(p.devices) == 0 {
		p.devices = []string{p.host}
	}
	p.followInputs(p.choose(p.shares(u)))
	p.settleTheRest()
	return p
}

// owners returns, by the name of a node of the source graph, the node in the file that it came from. Values identify
// them, since the file's node names may be missing or repeated. A function's body goes to its call.
func (p *Placed) owners() map[string]*node {
	owners := map[string]*node{}
	for _, n := range slices.Backward(p.source.Nodes) {
		for _, v := range n.Outputs {
			if maker := p.makers[v.Name]; maker != nil {
				owners[n.Name] = maker
			}
		}
		for _, v := range n.Inputs {
			if v != nil && v.Producer != nil && owners[n.Name] != nil {
				owners[v.Producer.Name] = owners[n.Name]
			}
		}
	}
	return owners
}

// shares returns those of each node that has work left after folding.
func (p *Placed) shares(u *passes.Unit) map[*node][]share {
	owners, planned := p.owners(), lo.KeyBy(u.Graph.Nodes, func(n *ir.Node) string { return n.Name })
	shares := map[*node][]share{}
	for region, r := range u.Plan.Regions {
		for _, name := range r.Nodes {
			n := planned[name]
			for i, source := range n.Sources {
				if owner := owners[source.Name]; owner != nil {
					shares[owner] = append(shares[owner], share{region, n.Work.Total(ir.FMA) + n.Work.BytesWritten, i == 0})
				}
			}
		}
	}
	for _, n := range p.nodes {
		if len(lo.UniqBy(shares[n], func(s share) string { return p.devices[s.region] })) > 1 {
			p.Spread = append(p.Spread, n.String())
		}
	}
	return shares
}

func (n *node) String() string {
	return lo.CoalesceOrEmpty(n.fields.text(nodeName), lo.FirstOrEmpty(n.outputs))
}

// readsOnlyShape reports whether n's input need not have been computed for berth to know n's output.
func (n *node) readsOnlyShape() bool {
	operator := n.fields.text(nodeOperator)
	return operator == "Shape" || operator == "Size"
}

// choose returns the region of each node's largest share, among those that come in time for its readers.
// A node that was fused into several readers may have none that does, and then counts as having no work.
func (p *Placed) choose(shares map[*node][]share) map[*node]int {
	chosen, needed := map[*node]int{}, map[*node]int{}
	for _, n := range slices.Backward(p.nodes) {
		by := lo.ValueOr(needed, n, math.MaxInt)
		options := lo.Filter(shares[n], func(s share, _ int) bool { return s.region <= by })
		if len(options) == 0 {
			options = lo.Filter(shares[n], func(s share, _ int) bool { return s.leads })
		}
		if len(options) > 0 {
			by = lo.MaxBy(options, func(a, b share) bool { return a.work > b.work }).region
			chosen[n] = by
		}
		for _, maker := range p.makersOf(n.inputs) {
			if !n.readsOnlyShape() {
				needed[maker] = min(lo.ValueOr(needed, maker, math.MaxInt), by)
			}
		}
	}
	return chosen
}

// followInputs puts each node after its inputs. One without work joins its last input, so that of a large tensor only
// the shape travels. One with work may have to wait for shape arithmetic that berth folded, until its device's next region.
func (p *Placed) followInputs(chosen map[*node]int) {
	for _, n := range p.nodes {
		own, works := chosen[n]
		p.constant[n] = !works && lo.EveryBy(n.inputs, func(name string) bool {
			return lo.HasKey(p.initializers, name) || p.constant[p.makers[name]]
		})
		region := lo.Ternary(n.readsOnlyShape() && !p.constant[n], 0, anywhere)
		for _, maker := range p.makersOf(n.inputs) {
			region = max(region, p.region[maker])
		}
		if works {
			for region = max(region, own); p.devices[region] != p.devices[own]; {
				if region++; region == len(p.devices) {
					p.devices = append(p.devices, p.devices[own])
				}
			}
		}
		p.region[n] = region
	}
}

// settleTheRest gives the nodes that need only inputs and constants to their first reader.
func (p *Placed) settleTheRest() {
	first := map[*node]int{}
	for _, n := range slices.Backward(p.nodes) {
		if p.region[n] == anywhere {
			p.region[n] = lo.ValueOr(first, n, len(p.devices)-1)
		}
		for _, maker := range p.makersOf(n.inputs) {
			first[maker] = min(lo.ValueOr(first, maker, math.MaxInt), p.region[n])
		}
	}
}
