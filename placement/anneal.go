package placement

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Annealing improves a plan where the relaxation is loose: when memory is packed with large, lumpy weights, or there are
// more than two accelerators. It moves whole clusters of nodes, since moving one alone pays for two copies.
//
// Memory is not a wall but a rent, near the one that the relaxation found: dearer above the limit and cheaper below it.
// So a cluster can leave a full device before another arrives, and the two rents spread into a wall as the
// search cools. The random numbers have a fixed seed.
type annealer struct {
	*draft
	search *search
	random *rand.Rand

	heat         float64
	below, above []float64 // by device, the rents in nanoseconds a byte
	pressure     []float64 // by device; it grows while the device stays overfull
	energy       float64
	record       int64 // the least total of a draft that fitted

	changes  []edit
	relieved []int64 // by device
	frontier []int
}

const leastPressure = 0.25

// An edit is one change to a draft.
type edit struct {
	site     int // or, if from is none, the constant that was toggled
	from, to int
}

func (s *search) newAnnealer(start *layout, random *rand.Rand) *annealer {
	return &annealer{
		draft: s.newDraft(start), search: s, random: random, record: unlimited, relieved: make([]int64, s.devices),
		below: make([]float64, s.devices), above: make([]float64, s.devices), pressure: filled(s.devices, 1.0),
	}
}

// typicalCopy is the scale of the barriers between good plans.
func (m *model) typicalCopy() float64 {
	var sum, count float64
	for id := range m.values {
		if v := &m.values[id]; v.maker != none {
			sum, count = sum+float64(m.copyCost(v, host, m.devices-1, false)), count+1
		}
	}
	return sum/max(1, count) + float64(slices.Max(m.region)) + 1
}

func (a *annealer) run(steps int64, heat float64) {
	const stages, cooling = 128, 0.975
	work := a.search.work
	start := work.left
	a.heat = heat
	for stage := range stages {
		a.setRents(float64(stage)/(stages-1), heat)
		a.heat, a.energy = a.heat*cooling, a.estimate()
		for stop := max(0, start-steps/stages*int64(stage+1)); work.left > stop; {
			if a.step() && a.paid+a.regions < a.record && a.fits() {
				if a.record = a.paid + a.regions; a.record < a.search.cutoff() {
					a.search.try(choice{slices.Clone(a.device), slices.Clone(a.streamed)}, a.order)
				}
			}
		}
	}
}

// setRents spreads the two rents as the search progresses from 0 to 1, and faster on a device that stays overfull.
func (a *annealer) setRents(progress, heat float64) {
	spread := 0.05 + float64(0.95*progress*progress)
	for device, rent := range a.search.rents {
		if a.used(device) > a.limit[device] {
			a.pressure[device] *= 1.3
		} else {
			a.pressure[device] = max(leastPressure, a.pressure[device]/1.1)
		}
		least := 4 * heat / float64(a.room(device)+1) // for a device to which the relaxation gave no rent
		a.below[device] = rent * (1 - spread)
		a.above[device] = rent + float64(a.pressure[device]*spread*(rent+least))
	}
}

func (a *annealer) used(device int) int64 { return a.resident[device] + a.peaks[device] }

func (a *annealer) fits() bool {
	for device, limit := range a.limit {
		if a.used(device) > limit {
			return false
		}
	}
	return true
}

// estimate is the energy of the draft, or less if it has changed since it was refreshed.
func (a *annealer) estimate() float64 {
	energy := float64(a.paid + a.regions)
	for device, arrivals := range a.arrivals {
		if arrivals == nil {
			continue
		}
		over := float64(a.used(device) - min(a.relieved[device], a.peaks[device]) - a.limit[device])
		energy += max(over*a.below[device], over*a.above[device])
		if over > 0 { // a few bytes too many pay almost no rent, but are no nearer to a legal plan
			energy += float64(a.heat * (a.pressure[device] - leastPressure) / 4)
		}
	}
	return energy
}

// step proposes a change, and reports whether it was accepted.
func (a *annealer) step() bool {
	a.changes = a.changes[:0]
	a.search.work.spend(16)
	site, to := a.random.IntN(a.sites), a.random.IntN(a.devices)
	switch from := a.device[site]; {
	case from == to:
		a.toggleInputs(site)
	case a.random.IntN(max(128, a.nodes/8)) == 0: // it takes a pass over the graph
		a.shave(from, to)
	default:
		if a.moveCluster(site, to); a.random.IntN(3) == 0 {
			a.evict(to, from)
		}
	}
	if len(a.changes) == 0 {
		return false
	}
	threshold := a.energy + float64(a.heat*a.random.ExpFloat64())
	promising := a.estimate() <= threshold
	clear(a.relieved)
	if !promising {
		a.undo(0)
		return false
	}
	return a.confirm(threshold)
}

// confirm measures the changes in full, and keeps them if the energy is within a threshold.
func (a *annealer) confirm(threshold float64) bool {
	a.search.work.spend(a.nodes * a.devices / 4)
	a.retimeChanges(a.changes, +1)
	if a.estimate() <= threshold {
		a.search.work.spend(a.nodes + len(a.before.items))
		if energy := a.estimate() + float64(a.refreshRegions()-a.regions); energy <= threshold {
			a.adoptPath()
			a.energy = energy
			return true
		}
	}
	changes := a.changes
	a.undo(0)
	a.retimeChanges(changes, -1)
	return false
}

func (a *annealer) retimeChanges(changes []edit, sign int64) {
	for _, e := range changes {
		if e.from == none {
			a.retimeValue(e.site, e.to)
		} else {
			a.retime(e.site, e.from, -sign)
			a.retime(e.site, e.to, sign)
		}
	}
	a.search.work.spend(32 * len(changes))
	a.refreshPeaks()
}

// undo takes back all but the first few changes.
func (a *annealer) undo(keep int) {
	for _, e := range slices.Backward(a.changes[keep:]) {
		if e.from == none {
			a.toggle(e.site, e.to)
		} else {
			a.move(e.site, e.from)
		}
	}
	a.changes = a.changes[:keep]
}

func (a *annealer) toggleInputs(site int) {
	device := a.device[site]
	for _, id := range a.inputs.at(site) {
		if a.values[id].streamable && a.arrivals[device] != nil && a.random.IntN(2) == 0 {
			a.relieved[device] += a.relief(site, device)
			a.toggle(id, device)
			a.changes = append(a.changes, edit{id, none, device})
		}
	}
}

// shave moves away all the nodes that run while a device is nearly at its peak. Repeated layers reach the same peak,
// so moving those of one layer would free nothing.
func (a *annealer) shave(from, to int) {
	if a.arrivals[from] == nil {
		return
	}
	a.search.work.spend(a.nodes / 2)
	cut := a.random.Float64()
	level := a.peaks[from] - int64(float64(a.peaks[from])*cut*cut)
	var live int64
	for position, node := range a.order {
		if live += a.arrivals[from][position]; live >= level && a.device[node] == from {
			a.shift(node, to)
		}
	}
}

// evict answers a move that has overfilled a device with a move away from it. Taken alone, the first would seldom be
// accepted where weights are large.
func (a *annealer) evict(device, to int) {
	if a.used(device) <= a.limit[device] {
		return
	}
	for range 16 {
		if site := a.random.IntN(a.sites); a.device[site] == device {
			a.moveCluster(site, to)
			return
		}
	}
}

// moveCluster grows a cluster from a site, along its values or along the order, and stops where the energy is least.
func (a *annealer) moveCluster(seed, to int) {
	from := a.device[seed]
	size := 1 + a.random.IntN(1<<a.random.IntN(7))
	direction := [...]int{-1, +1, 0, 0}[a.random.IntN(4)] // in the order, or 0 to follow the values
	mixed := direction != 0 && a.random.IntN(4) == 0      // whether nodes of other devices come too
	withState := a.random.IntN(4) > 0
	best, least := len(a.changes), math.Inf(1)
	a.frontier = append(a.frontier[:0], seed)
	for grown := 1; grown <= size && len(a.frontier) > 0; {
		pick := a.random.IntN(len(a.frontier))
		site := a.frontier[pick]
		a.frontier[pick] = a.frontier[len(a.frontier)-1]
		a.frontier = a.frontier[:len(a.frontier)-1]
		if direction != 0 {
			if next := site + direction; next >= 0 && next < a.nodes {
				a.frontier = append(a.frontier, next)
			}
			grown++
		}
		if a.device[site] != from && !mixed || !a.shift(site, to) {
			continue
		}
		if withState && a.sites > a.nodes {
			a.eachPair(site, func(pair int) { a.shift(pair, to) })
		}
		if direction == 0 {
			a.addNeighbours(site, from)
			grown++
		}
		if energy := a.estimate(); energy < least || 2*grown <= size {
			best, least = len(a.changes), energy
		}
	}
	a.undo(best)
}

// shift moves a site as part of the present proposal, if it may go there and is not there yet.
func (a *annealer) shift(site, to int) bool {
	from := a.device[site]
	if from == to || !a.search.allowed[a.slot(site, to)] {
		return false
	}
	a.search.work.spend(40)
	a.relieved[from] += a.relief(site, from)
	a.move(site, to)
	a.changes = append(a.changes, edit{site, from, to})
	return true
}

func (a *annealer) addNeighbours(site, device int) {
	const crowd = 6 // a value with more readers does not bind them together
	for _, ids := range a.touched(site) {
		for _, id := range ids {
			if maker := a.values[id].maker; maker != none && a.device[maker] == device {
				a.frontier = append(a.frontier, maker)
			}
			if readers := a.readers.at(id); len(readers) <= crowd {
				for _, reader := range readers {
					if a.device[reader] == device {
						a.frontier = append(a.frontier, reader)
					}
				}
			}
		}
	}
}
