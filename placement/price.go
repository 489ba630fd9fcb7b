package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/costmodel"
)

// Price checks the choices of any plan (Regions, State and Streamed) against a problem, and returns a new plan with
// the same choices and their cost, copies and peak memory. It does not search, so the lower bound is only the sum of
// the cheapest candidates. A plan that breaks a rule gives an [ErrIllegalPlan].
func Price(problem *Problem, plan *Plan) (*Plan, error) {
	m, err := compile(problem)
	if err != nil {
		return nil, err
	}
	_, priced, err := m.price(plan)
	if err != nil {
		return nil, err
	}
	priced.setBound(m.cheapestCandidates(m.legal))
	return priced, nil
}

func (m *model) price(plan *Plan) (*layout, *Plan, error) {
	l, err := m.decode(plan)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrIllegalPlan, err)
	}
	if l.excess > 0 {
		return nil, nil, m.memoryError(ErrIllegalPlan, l)
	}
	regions := slices.Clone(plan.Regions)
	for i := range regions {
		regions[i].Nodes = append([]string{}, regions[i].Nodes...)
	}
	priced, err := m.describe(l.choice, l.order, regions)
	return l, priced, err
}

func (p *Plan) setBound(bound int64) {
	p.LowerBound, p.Optimal = bound, bound == p.Total
}

// cheapestCandidates is a bound that needs no search: no plan pays less for its nodes.
func (m *model) cheapestCandidates(allowed domain) int64 {
	var bound int64
	for site := range m.nodes {
		bound += m.cost[m.slot(site, m.cheapest(allowed, site))]
	}
	return bound
}

func (m *model) cheapest(allowed domain, site int) int {
	best := none
	for device := range m.devices {
		if slot := m.slot(site, device); allowed[slot] && (best == none || m.cost[slot] < m.cost[m.slot(site, best)]) {
			best = device
		}
	}
	return best
}

// memoryError names the device that a layout overfills most.
func (m *model) memoryError(kind error, l *layout) *MemoryError {
	worst := &MemoryError{Err: kind}
	for device, limit := range m.limit {
		if over := m.peak(l.choice, l.order, device) - limit; over > worst.Shortfall {
			worst.Device, worst.Limit, worst.Shortfall = m.deviceName(device), limit, over
		}
	}
	return worst
}

// decode checks every rule but the memory limits.
func (m *model) decode(plan *Plan) (*layout, error) {
	if plan == nil {
		return nil, errors.New("it is nil")
	}
	c := choice{device: filled(m.sites, none)}
	order := make([]int, 0, m.nodes)
	for i, region := range plan.Regions {
		device, err := m.findDevice(region.Device)
		if err != nil {
			return nil, fmt.Errorf("regions[%d]: %w", i, err)
		}
		for _, name := range region.Nodes {
			site, err := m.nextNode(c.device, name, device)
			if err != nil {
				return nil, fmt.Errorf("regions[%d]: %w", i, err)
			}
			c.device[site], order = device, append(order, site)
		}
	}
	if missing := slices.Index(c.device[:m.nodes], none); missing != none {
		return nil, fmt.Errorf("node %q is in no region", m.node(missing).Name)
	}
	if err := m.decodeState(c.device, plan.State); err != nil {
		return nil, fmt.Errorf("state: %w", err)
	}
	var err error
	if c.streamed, err = m.decodeStreamed(plan.Streamed); err != nil {
		return nil, fmt.Errorf("streamed: %w", err)
	}
	return m.measure(c, order), nil
}

// nextNode finds a node and checks that it can run now, given the nodes placed so far.
func (m *model) nextNode(placed []int, name string, device int) (int, error) {
	site, known := m.siteIndex[name]
	switch {
	case !known:
		return none, fmt.Errorf("unknown node %q", name)
	case placed[site] != none:
		return none, fmt.Errorf("node %q appears twice", name)
	case !m.legal[m.slot(site, device)]:
		return none, fmt.Errorf("node %q has no candidate on %q", name, m.deviceName(device))
	}
	for _, maker := range m.before.at(site) {
		if placed[maker] == none {
			return none, fmt.Errorf("node %q needs node %q to run first", name, m.node(maker).Name)
		}
	}
	return site, nil
}

func (m *model) decodeState(devices []int, state map[string]string) (err error) {
	for _, name := range slices.Sorted(maps.Keys(state)) {
		id, known := m.valueIndex[name]
		if !known || m.values[id].maker < m.nodes {
			return fmt.Errorf("%q is not a carried input", name)
		}
		if devices[m.values[id].maker], err = m.findDevice(state[name]); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	if missing := slices.Index(devices, none); missing != none {
		return fmt.Errorf("%q has no device", m.stateName(missing))
	}
	return nil
}

func (m *model) stateName(site int) string { return m.problem.Values[m.outputs.at(site)[0]].Name }

func (m *model) decodeStreamed(names map[string][]string) ([]bool, error) {
	streamed := make([]bool, len(m.values)*m.devices)
	for _, deviceName := range slices.Sorted(maps.Keys(names)) {
		device, err := m.findDevice(deviceName)
		if err != nil {
			return nil, err
		}
		for _, name := range names[deviceName] {
			id, known := m.valueIndex[name]
			if !known || !m.values[id].streamable {
				return nil, fmt.Errorf("%q is not a streamable constant", name)
			}
			streamed[m.slot(id, device)] = true
		}
	}
	return streamed, nil
}

// encode writes a layout as a plan, with the fewest regions that its order allows.
func (m *model) encode(l *layout) (*Plan, error) {
	regions := []Region{}
	names := make([]string, len(l.order))
	start := 0
	for i, node := range l.order {
		names[i] = m.node(node).Name
		if end := i + 1; end == len(l.order) || l.device[l.order[end]] != l.device[node] {
			regions = append(regions, Region{m.deviceName(l.device[node]), names[start:end:end]})
			start = end
		}
	}
	return m.describe(l.choice, l.order, regions)
}

// describe books every cost of a plan to its component.
func (m *model) describe(c choice, order []int, regions []Region) (*Plan, error) {
	plan := &Plan{Regions: regions}
	var books ledger
	for _, region := range regions {
		books.add(m.problem.Devices[m.deviceIndex[region.Device]].Region)
	}
	for _, node := range order {
		books.add(m.candidate(node, c.device[node]).Cost)
	}
	m.eachCopy(c, func(id, from, to int) {
		books.add(m.bookCopy(c, id, from, to))
		plan.addCopy(m.describeCopy(c, id, from, to), m.values[id].constant)
	})
	for site := m.nodes; site < m.sites; site++ {
		setEntry(&plan.State, m.stateName(site), m.deviceName(c.device[site]))
	}
	for device := host + 1; device < m.devices; device++ {
		setEntry(&plan.PeakMemory, m.deviceName(device), m.peak(c, order, device))
	}
	if plan.Cost = books.sum; books.err == nil {
		plan.Total, books.err = plan.Cost.Total(m.problem.Runs)
	}
	if books.err != nil {
		return nil, fmt.Errorf("cost of the plan: %w", books.err)
	}
	return plan, nil
}

// candidate returns what a node costs on a device, or would cost were it not excluded.
func (m *model) candidate(site, device int) Candidate {
	node, name := m.node(site), m.deviceName(device)
	if exclusion := node.Excluded[name]; exclusion.Candidate != nil {
		return *exclusion.Candidate
	}
	return node.Candidates[name]
}

func (m *model) describeCopy(c choice, id, from, to int) Copy {
	v := &m.values[id]
	return Copy{
		Value: m.problem.Values[id].Name, From: m.deviceName(from), To: m.deviceName(to),
		Bytes: v.bytes, Time: m.copyTime(v, from, to), Once: v.constant && !c.streams(m.slot(id, to)),
	}
}

func (p *Plan) addCopy(c Copy, constant bool) {
	p.Copies = append(p.Copies, c)
	if constant && !c.Once {
		setEntry(&p.Streamed, c.To, append(p.Streamed[c.To], c.Value))
	}
}

func (m *model) bookCopy(c choice, id, from, to int) costmodel.Cost {
	read := slices.ContainsFunc(m.readers.at(id), func(site int) bool { return site < m.nodes && c.device[site] == to })
	return m.describeCopy(c, id, from, to).book(to == host, read)
}

// book names the component of a copy by its target, and by whether a node there reads the value.
func (c Copy) book(toHost, read bool) costmodel.Cost {
	var components costmodel.Components
	switch {
	case toHost:
		components.Download = c.Time
	case read:
		components.Upload = c.Time
	default:
		components.Downstream = c.Time
	}
	if c.Once {
		return costmodel.Cost{Once: components}
	}
	return costmodel.Cost{PerRun: components}
}

// A ledger sums costs and remembers the first overflow.
type ledger struct {
	sum costmodel.Cost
	err error
}

func (l *ledger) add(cost costmodel.Cost) {
	if l.err == nil {
		l.sum, l.err = l.sum.Add(cost)
	}
}

// setEntry stores an entry, and makes the map on first use so that empty maps stay nil.
func setEntry[V int64 | string | []string | Exclusion](entries *map[string]V, key string, entry V) {
	if *entries == nil {
		*entries = make(map[string]V)
	}
	(*entries)[key] = entry
}
