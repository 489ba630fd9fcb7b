package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/placement/internal/simplex"
)

// A master looks for the prices that give the highest bound, by generating both columns and rules.
//
// Every column caps the bound at any prices by its own priced cost. A small linear program finds the prices under
// which the least of these caps is highest. Its dual is a mix of the columns that obeys the known rules on average.
// If the mix breaks another rule, that rule joins. If not, the cut at those prices either reaches the cap, and no
// prices do better, or is a new column.
type master struct {
	rules    []*rule
	columns  []*column
	usage    [][]float64     // by column and rule
	center   []float64       // by rule, the weights that have proven most so far
	headroom map[int]float64 // by device, bytes to leave free; only rounding asks for any

	// The last solution of the program.
	weights []float64 // by rule, as tariff.set takes them
	mix     mix
	ceiling float64 // no prices on these rules prove more
}

func (p *master) addColumn(r *relaxation, c *column) {
	usage := make([]float64, len(p.rules))
	for i, u := range p.rules {
		usage[i] = r.usage(u, c)
		r.work.spend(u.length())
	}
	p.columns, p.usage = append(p.columns, c), append(p.usage, usage)
}

// addIfBroken adds a rule if the mix uses more than an allowance.
func (p *master) addIfBroken(r *relaxation, u *rule, allowance float64) {
	r.work.spend(u.length() * len(p.mix.columns))
	if p.mix.usage(r, u)-allowance <= 1e-9*math.Abs(allowance) || slices.ContainsFunc(p.rules, u.equal) {
		return
	}
	p.rules, p.weights, p.center = append(p.rules, u), append(p.weights, 0), append(p.center, 0)
	for i, c := range p.columns {
		p.usage[i] = append(p.usage[i], r.usage(u, c))
	}
	r.work.spend(u.length() * len(p.columns))
}

// addBrokenRules adds the rule of each zone and device that the mix breaks most, and reports whether there was any.
func (p *master) addBrokenRules(r *relaxation) bool {
	known := len(p.rules)
	pass := r.size() * (2 + len(p.mix.columns)) / 4
	for zone := range len(r.wings) + 1 {
		if r.regionOf(zone) > 0 {
			p.addIfBroken(r, r.busiestPath(p.mix, zone), p.mostEntries(zone))
			r.work.spend(pass)
		}
	}
	for device, limit := range r.limit {
		if limit != unlimited {
			tightest := r.tightestNodes(p.mix, device)
			p.addIfBroken(r, tightest, r.allowance(tightest))
			r.work.spend(pass)
		}
	}
	for _, quota := range r.quotas {
		p.addIfBroken(r, quota, r.allowance(quota))
	}
	return len(p.rules) > known
}

// addBrokenBridges is addBrokenRules for the rules that are dearer to find, and matter only near the end.
func (p *master) addBrokenBridges(r *relaxation) bool {
	known := len(p.rules)
	for device, limit := range r.limit {
		if limit != unlimited {
			tightest := r.tightestBridged(p.mix, device)
			p.addIfBroken(r, tightest, r.allowance(tightest))
			r.work.spend(r.size() * (6 + len(p.mix.columns)) / 2)
		}
	}
	return len(p.rules) > known
}

// mostEntries is how often the mix enters a zone along the busiest of the known paths.
func (p *master) mostEntries(zone int) (most float64) {
	entries := make([]float64, len(p.rules))
	for k, c := range p.mix.columns {
		for i, usage := range p.usage[slices.Index(p.columns, c)] {
			entries[i] += float64(p.mix.weights[k] * usage)
		}
	}
	for i, u := range p.rules {
		if u.kind == pathRule && u.zone == zone {
			most = max(most, entries[i])
		}
	}
	return most
}

// A variable is the weight of a rule as the program sees it, scaled to keep the entries near 1.
type variable struct {
	allowance float64
	perUse    float64 // scales the usage
	toWeight  float64
	group     int     // the variables of a group share one limit
	stake     float64 // of this one in that limit
	limit     float64
}

func (p *master) variable(r *relaxation, u *rule, timeScale float64) variable {
	zones := len(r.wings) + 1
	switch u.kind {
	case pathRule:
		region := float64(r.regionOf(u.zone)) / timeScale
		return variable{0, 1, 1 / region, u.zone, 1, region}
	case memoryRule:
		perByte := 1 / float64(r.room(u.device)+1)
		toRent := timeScale * perByte
		allowance := r.allowance(u) - p.headroom[u.device]
		return variable{allowance, perByte, toRent, zones + u.device, 1, r.highestRent() / toRent}
	}
	return variable{r.allowance(u), 1, timeScale, zones + r.devices, float64(len(u.values)), r.highestFees() / timeScale}
}

// solve finds the best prices for the known columns and rules. The variables are the cap, then a weight for each rule;
// the constraints are the columns, then the groups.
func (p *master) solve(r *relaxation) {
	floor := slices.MinFunc(p.columns, func(a, b *column) int { return cmp.Compare(a.cost, b.cost) }).cost
	timeScale := max(1, floor/64)
	width := len(p.rules) + 2
	table := make([]float64, (len(p.columns)+len(r.wings)+r.devices+2)*width)
	constraints := slices.Collect(slices.Chunk(table, width))
	for j, c := range p.columns {
		constraints[j][0], constraints[j][width-1] = 1, (c.cost-floor)/timeScale
	}
	p.weights = make([]float64, len(p.rules))
	for i, u := range p.rules {
		v := p.variable(r, u, timeScale)
		for j := range p.columns {
			constraints[j][i+1] = (v.allowance - p.usage[j][i]) * v.perUse
		}
		group := constraints[len(p.columns)+v.group]
		group[i+1], group[width-1], p.weights[i] = v.stake, v.limit, v.toWeight
	}
	objective := make([]float64, width-1)
	objective[0] = 1
	solution := simplex.Maximize(objective, constraints)
	r.work.spend(solution.Steps/4 + len(table) + 128)

	p.ceiling, p.mix = floor+float64(solution.Value*timeScale), mix{}
	for i := range p.weights {
		p.weights[i] *= solution.X[i+1]
	}
	for j, c := range p.columns {
		if weight := solution.Dual[j]; weight > 1e-9 {
			p.mix.columns, p.mix.weights = append(p.mix.columns, c), append(p.mix.weights, weight)
		}
	}
	if p.mix.columns == nil { // rounding has defeated the program; any mix will do to branch on
		p.mix = mix{p.columns[:1:1], []float64{1}}
	}
}

// smoothed returns weights between the best ones so far and the program'p. The program's own swing widely from one
// column to the next, and cuts near the best prices say more about where better ones are.
func (p *master) smoothed() []float64 {
	const pull = 0.85
	weights := make([]float64, len(p.rules))
	for i := range weights {
		weights[i] = float64(pull*p.center[i]) + float64((1-pull)*p.weights[i])
	}
	return weights
}

// rents returns what a byte is worth on each device.
func (p *master) rents(devices int) []float64 {
	rents := make([]float64, devices)
	for i, u := range p.rules {
		if u.kind == memoryRule {
			rents[u.device] += p.weights[i]
		}
	}
	return rents
}

// trimmed keeps the rules and columns in use, and of the others only the latest few, so that the program stays small.
func (p *master) trimmed(spare int) *master {
	next := p.subset(
		func(i int) bool {
			return p.weights[i] > 0 || p.rules[i].kind == pathRule && p.center[i] > 1e-3 || i >= len(p.rules)-spare
		},
		func(j int) bool { return j >= len(p.columns)-spare || slices.Contains(p.mix.columns, p.columns[j]) },
	)
	next.mix = p.mix
	return next
}

// subset returns an unsolved master with some of the rules and columns.
func (p *master) subset(keepRule, keepColumn func(int) bool) *master {
	next := &master{}
	var kept []int
	for i, u := range p.rules {
		if keepRule(i) {
			kept, next.rules = append(kept, i), append(next.rules, u)
			next.weights, next.center = append(next.weights, p.weights[i]), append(next.center, p.center[i])
		}
	}
	for j, c := range p.columns {
		if keepColumn(j) {
			usage := make([]float64, len(kept))
			for k, i := range kept {
				usage[k] = p.usage[j][i]
			}
			next.columns, next.usage = append(next.columns, c), append(next.usage, usage)
		}
	}
	return next
}
