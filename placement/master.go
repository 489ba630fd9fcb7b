package placement

import (
	"cmp"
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
	rules   []*rule
	columns []*column
	usage   [][]float64 // by column and rule

	weights []float64 // by rule, as prices.set takes them
	mix     mix
	ceiling float64 // no prices on these rules prove more
}

func (s *master) addColumn(r *relaxation, c *column, work *budget) {
	usage := make([]float64, len(s.rules))
	for i, u := range s.rules {
		usage[i] = float64(r.usage(u, c))
		work.spend(len(u.nodes) + 1)
	}
	s.columns, s.usage = append(s.columns, c), append(s.usage, usage)
}

func (s *master) addRule(r *relaxation, u *rule, work *budget) {
	s.rules = append(s.rules, u)
	for i, c := range s.columns {
		s.usage[i] = append(s.usage[i], float64(r.usage(u, c)))
	}
	work.spend((len(u.nodes) + 1) * len(s.columns))
}

// solve finds the best prices for the known columns and rules. The variables are the cap, then a weight for each rule.
func (s *master) solve(r *relaxation, work *budget) {
	floor := slices.MinFunc(s.columns, func(a, b *column) int { return cmp.Compare(a.cost, b.cost) }).cost
	// Scaling keeps the entries near 1: time by a share of the cost, and bytes by the limit.
	timeScale := max(1, floor/64)
	width := len(s.rules) + 2
	groups := len(r.wings) + 1 + r.devices
	table := make([]float64, (len(s.columns)+groups)*width)
	constraints := slices.Collect(slices.Chunk(table, width))
	for j, c := range s.columns {
		constraints[j][0], constraints[j][width-1] = 1, (c.cost-floor)/timeScale
	}
	scales := make([]float64, len(s.rules))
	for i, u := range s.rules {
		var allowance, limit float64
		group, perUse := u.zone, 1.0
		if u.isPath() {
			limit = float64(r.regionOf(u.zone)) / timeScale
			scales[i] = 1 / limit
		} else {
			allowance = float64(r.room(u.device))
			group, perUse = len(r.wings)+1+u.device, 1/(allowance+1)
			scales[i] = timeScale * perUse
			limit = r.highestRent() / scales[i]
		}
		for j := range s.columns {
			constraints[j][i+1] = (allowance - s.usage[j][i]) * perUse
		}
		constraints[len(s.columns)+group][i+1], constraints[len(s.columns)+group][width-1] = 1, limit
	}
	objective := make([]float64, width-1)
	objective[0] = 1
	solution := simplex.Maximize(objective, constraints)
	work.spend(solution.Steps/4 + len(table))

	s.ceiling, s.weights = floor+float64(solution.Value*timeScale), solution.X[1:]
	for i := range s.weights {
		s.weights[i] *= scales[i]
	}
	s.mix = mix{}
	for j, c := range s.columns {
		if weight := solution.Dual[j]; weight > 1e-9 {
			s.mix.columns, s.mix.weights = append(s.mix.columns, c), append(s.mix.weights, weight)
		}
	}
	if s.mix.columns == nil { // rounding has defeated the program; any mix will do to branch on
		s.mix = mix{s.columns[:1:1], []float64{1}}
	}
}

// addBrokenRules adds the rule of each zone and device that the mix breaks most, and reports whether there was any.
func (s *master) addBrokenRules(r *relaxation, work *budget) bool {
	known := len(s.rules)
	consider := func(u *rule, allowance float64) {
		work.spend(r.size() * (2 + len(s.mix.columns)) / 4)
		if s.mix.usage(r, u) > allowance*(1+1e-9) && !slices.ContainsFunc(s.rules, u.equal) {
			s.addRule(r, u, work)
		}
	}
	for zone := range len(r.wings) + 1 {
		if r.regionOf(zone) > 0 && r.nodes > 0 {
			consider(r.busiestPath(s.mix, zone), s.mostEntries(zone))
		}
	}
	for device, limit := range r.limit {
		if limit != unlimited {
			consider(r.tightestNode(s.mix, device), float64(r.room(device)))
		}
	}
	return len(s.rules) > known
}

// mostEntries is how often the mix enters a zone along the busiest of the known paths.
func (s *master) mostEntries(zone int) float64 {
	entries := make([]float64, len(s.rules))
	for k, c := range s.mix.columns {
		for i, usage := range s.usage[slices.Index(s.columns, c)] {
			entries[i] += float64(s.mix.weights[k] * usage)
		}
	}
	var most float64
	for i, u := range s.rules {
		if u.isPath() && u.zone == zone {
			most = max(most, entries[i])
		}
	}
	return most
}

// trimmed returns a master with the columns that pass a test. It keeps the rules and columns in use, and of the others
// only the latest few, so that the program stays small.
func (s *master) trimmed(spare int, keep func(*column) bool) *master {
	next := &master{}
	var kept []int
	for i, u := range s.rules {
		if i >= len(s.weights) || s.weights[i] > 0 || i >= len(s.rules)-spare {
			kept, next.rules = append(kept, i), append(next.rules, u)
			if i < len(s.weights) {
				next.weights = append(next.weights, s.weights[i])
			} else {
				next.weights = append(next.weights, 0)
			}
		}
	}
	for j, c := range s.columns {
		if (j >= len(s.columns)-spare || slices.Contains(s.mix.columns, c)) && keep(c) {
			usage := make([]float64, len(kept))
			for k, i := range kept {
				usage[k] = s.usage[j][i]
			}
			next.columns, next.usage = append(next.columns, c), append(next.usage, usage)
		}
	}
	return next
}
