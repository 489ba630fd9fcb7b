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
	// An export keeps each whole, where its largest piece runs.
	Spread []string

	source   *ir.Graph
	inputs   []ir.Type // as planned
	host     string
	devices  []string // by region
	region   map[*node]int
	constant map[*node]bool // those that only depend on initializers
}

// claim is a planned node that does some of the work of one of the model's.
type claim struct {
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
	claims := p.claims(u)
	p.pullForward(claims)
	p.pushBack(claims)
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

// claims returns the largest piece of each node that has work left after folding.
func (p *Placed) claims(u *passes.Unit) map[*node]claim {
	owners, planned := p.owners(), lo.KeyBy(u.Graph.Nodes, func(n *ir.Node) string { return n.Name })
	claims, spread := map[*node]claim{}, map[*node]bool{}
	for region, r := range u.Plan.Regions {
		for _, name := range r.Nodes {
			n := planned[name]
			for i, source := range n.Sources {
				owner := owners[source.Name]
				if owner == nil {
					continue
				}
				earlier, seen := claims[owner]
				if seen && p.devices[earlier.region] != r.Device && !spread[owner] {
					p.Spread, spread[owner] = append(p.Spread, owner.String()), true
				}
				if work := n.Work.Total(ir.FMA) + n.Work.BytesWritten; !seen || work > earlier.work {
					claims[owner] = claim{region, work, i == 0}
				}
			}
		}
	}
	return claims
}

func (n *node) String() string {
	return lo.CoalesceOrEmpty(n.fields.text(nodeName), lo.FirstOrEmpty(n.outputs))
}

// pullForward brings a node that was fused into several readers to the first of them.
func (p *Placed) pullForward(claims map[*node]claim) {
	needed := map[*node]int{}
	for _, n := range slices.Backward(p.nodes) {
		by := lo.ValueOr(needed, n, math.MaxInt)
		if c, claimed := claims[n]; claimed {
			if !c.leads {
				c.region = min(c.region, by)
			}
			claims[n], by = c, c.region
		}
		for _, maker := range p.makersOf(n.inputs) {
			needed[maker] = min(lo.ValueOr(needed, maker, math.MaxInt), by)
		}
	}
}

// pushBack puts each node after its inputs. One without work follows its last input, so that of a large tensor only the
// shape travels. One with work may wait for shape arithmetic that berth folded away, in its device's next region.
func (p *Placed) pushBack(claims map[*node]claim) {
	for _, n := range p.nodes {
		region := anywhere
		for _, maker := range p.makersOf(n.inputs) {
			region = max(region, p.region[maker])
		}
		c, claimed := claims[n]
		if claimed {
			for region = max(region, c.region); p.devices[region] != p.devices[c.region]; {
				if region++; region == len(p.devices) {
					p.devices = append(p.devices, p.devices[c.region])
				}
			}
		}
		p.region[n] = region
		p.constant[n] = !claimed && lo.EveryBy(n.inputs, func(name string) bool {
			return lo.HasKey(p.initializers, name) || p.constant[p.makers[name]]
		})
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
