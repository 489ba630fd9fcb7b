package placement

import "math"

// Prices are floating-point numbers, but the bound that they prove is exact: a cut is computed in whole units, with every
// charge rounded down and every refund rounded up.

const (
	// priceCeiling caps all rents, and all fees, as a multiple of the dearest plan, so that sums fit.
	priceCeiling = 64
	// roundingGuard exceeds the relative error of summing and multiplying prices.
	roundingGuard = 1e-13
)

// A tariff is the prices of some rules, spread over the nodes and edges that they concern. All are in units.
type tariff struct {
	rules   []*rule
	weights []float64 // the toll of one entry, the rent of one byte or the fee of one value

	tolls    []tolls   // by zone
	resident []float64 // by device, the rent of a byte that stays
	running  []float64 // by slot, the rent of a byte that the node touches
	bridging []int64   // by slot, the rent of the bridges that end at the node
	fees     []int64   // by value and device, for staying there
	refund   int64
}

// tolls are paid for starting in a zone at a node, or entering it along an edge.
type tolls struct {
	start, edge []int64
	left        int64 // of the region cost; rounding must not lift the shares of a zone above the whole
}

func (r *relaxation) newTariff() *tariff {
	slots := r.nodes * r.devices
	p := &tariff{
		resident: make([]float64, r.devices), running: make([]float64, slots),
		bridging: make([]int64, slots), fees: make([]int64, len(r.values)*r.devices),
	}
	for range len(r.wings) + 1 {
		p.tolls = append(p.tolls, tolls{start: make([]int64, r.nodes), edge: make([]int64, len(r.before.items))})
	}
	return p
}

// set replaces the prices. The weight of a path is its share of the region cost; the others are in nanoseconds.
func (p *tariff) set(r *relaxation, rules []*rule, weights []float64) {
	for zone := range p.tolls {
		t := &p.tolls[zone]
		clear(t.start)
		clear(t.edge)
		t.left = r.units(r.regionOf(zone))
	}
	clear(p.resident)
	clear(p.running)
	clear(p.bridging)
	clear(p.fees)
	p.rules, p.weights, p.refund = p.rules[:0], p.weights[:0], 0
	for i, u := range rules {
		if weight := weights[i]; weight > 0 {
			switch u.kind {
			case pathRule:
				weight = p.addToll(r, u, weight)
			case memoryRule:
				weight = p.addRent(r, u, weight)
			case quotaRule:
				weight = p.addFee(r, u, weight)
			}
			p.rules, p.weights = append(p.rules, u), append(p.weights, weight)
		}
	}
}

func (p *tariff) addToll(r *relaxation, path *rule, share float64) float64 {
	t := &p.tolls[path.zone]
	toll := min(t.left, int64(math.Round(min(share, 1)*float64(r.units(r.regionOf(path.zone))))))
	t.left -= toll
	t.start[path.nodes[0]] += toll
	for _, edge := range path.edges {
		t.edge[edge] += toll
	}
	return float64(toll)
}

func (p *tariff) addRent(r *relaxation, u *rule, ns float64) float64 {
	price := max(0, min(math.Ldexp(ns, r.shift), math.Ldexp(r.highestRent(), r.shift)-p.resident[u.device]))
	p.resident[u.device] += price
	for _, node := range u.nodes {
		p.running[r.slot(node, u.device)] += price / float64(len(u.nodes))
	}
	for _, b := range u.bridges {
		for _, node := range b.ends {
			p.bridging[r.slot(node, u.device)] += rent(price, b.bytes)
		}
	}
	p.refund += int64(price*r.allowance(u)*(1+roundingGuard)) + 1
	return price
}

func (p *tariff) addFee(r *relaxation, quota *rule, ns float64) float64 {
	fee := int64(math.Ldexp(min(ns, r.highestFees()/float64(len(quota.values))), r.shift))
	for _, id := range quota.values {
		p.fees[r.slot(id, quota.device)] += quota.sign * fee
	}
	p.refund += fee * quota.quota
	return float64(fee)
}

func rent(price float64, bytes int64) int64 {
	return int64(price * float64(bytes) * (1 - roundingGuard))
}

// highestRent is the ceiling in nanoseconds a byte.
func (m *model) highestRent() float64 {
	return priceCeiling * float64(m.worst+1) / float64(m.allBytes+1)
}

// highestFees is the ceiling in nanoseconds for all the values of one quota.
func (m *model) highestFees() float64 { return priceCeiling * float64(m.worst+1) / mostQuotas }

// paidBy is what a column pays in prices, less refunds.
func (p *tariff) paidBy(r *relaxation, c *column) int64 {
	paid := -p.refund
	for i, u := range p.rules {
		paid += int64(p.weights[i] * r.usage(u, c))
	}
	return paid
}
