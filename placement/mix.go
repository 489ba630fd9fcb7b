package placement

import "slices"

// A mix is a weighted mean of columns: a fractional plan. There are far too many rules to price them all, so this file
// finds the ones that a mix strains most.
type mix struct {
	columns []*column
	weights []float64
}

func (x mix) usage(r *relaxation, u *rule) (mean float64) {
	for i, c := range x.columns {
		mean += float64(x.weights[i] * r.usage(u, c))
	}
	return mean
}

// share is the weight of the columns that have a site on a device.
func (x mix) share(site, device int) (share float64) {
	for i, c := range x.columns {
		if c.device[site] == device {
			share += x.weights[i]
		}
	}
	return share
}

// busiestPath returns the path along which a mix enters a zone most often.
func (r *relaxation) busiestPath(x mix, zone int) *rule {
	width := len(x.columns)
	inside := make([]float32, r.nodes*width) // by node and column, the weight if the node is in the zone
	for i, c := range x.columns {
		for node, device := range c.device[:r.nodes] {
			if r.zoneOf(device) == zone {
				inside[node*width+i] = float32(x.weights[i])
			}
		}
	}
	entries := make([]float64, r.nodes)
	via := filled(r.nodes, none)
	last, edge := 0, 0
	for node := range r.nodes {
		here := inside[node*width:][:width]
		for _, weight := range here {
			entries[node] += float64(weight)
		}
		for _, maker := range r.before.at(node) {
			count := entries[maker] + 1e-9 // of equally busy paths the longest is hardest to dodge
			for i, weight := range inside[maker*width:][:width] {
				if weight == 0 {
					count += float64(here[i])
				}
			}
			if count > entries[node] {
				entries[node], via[node] = count, edge
			}
			edge++
		}
		if entries[node] > entries[last] {
			last = node
		}
	}
	path := &rule{kind: pathRule, zone: zone, nodes: []int{last}}
	for node := last; via[node] != none; {
		path.edges = append(path.edges, via[node])
		node = r.before.items[via[node]]
		path.nodes = append(path.nodes, node)
	}
	slices.Reverse(path.nodes)
	return path
}

// running returns, by node, the mean of the bytes that it touches on a device.
func (r *relaxation) running(x mix, device int) []float64 {
	running := make([]float64, r.nodes)
	for i, c := range x.columns {
		for node := range running {
			running[node] += float64(x.weights[i] * float64(r.runningBytes(c, node, device)))
		}
	}
	return running
}

// tightestNodes returns the memory rule without bridges that a mix strains most. It takes all the nodes that tie, since
// a cut would dodge a price on any one of them.
func (r *relaxation) tightestNodes(x mix, device int) *rule {
	running := r.running(x, device)
	most := slices.Max(running)
	tightest := &rule{kind: memoryRule, device: device}
	for node, bytes := range running {
		if most > float64(r.leastHeight[device]) && bytes >= most*(1-1e-9) {
			tightest.nodes = append(tightest.nodes, node)
		}
	}
	return tightest
}

// tightestBridged returns a memory rule with bridges that a mix strains. It finds the fullest step of the dependency
// order, and keeps those of the values that wait there which would in any order.
func (r *relaxation) tightestBridged(x mix, device int) *rule {
	shares := make([]float64, r.nodes)
	for node := range shares {
		shares[node] = x.share(node, device)
	}
	arrivals := make([]float64, r.nodes+1)
	r.eachPassing(device, func(v *value, touchers []int) {
		for i, next := range touchers[1:] {
			bytes := float64(float64(v.bytes) * max(0, shares[touchers[i]]+shares[next]-1))
			arrivals[touchers[i]+1] += bytes
			arrivals[next] -= bytes
		}
	})
	fullest, most, waiting := 0, 0.0, 0.0
	for node, bytes := range r.running(x, device) {
		if waiting += arrivals[node]; waiting+bytes > most {
			fullest, most = node, waiting+bytes
		}
	}
	related := r.relatives(fullest)
	tightest := &rule{kind: memoryRule, device: device, nodes: []int{fullest}}
	r.eachPassing(device, func(v *value, touchers []int) {
		if slices.Contains(touchers, fullest) {
			return
		}
		b := bridge{bytes: v.bytes}
		var best [2]float64
		for _, node := range touchers {
			if end := min(1, max(0, node-fullest)); related[node] && shares[node] > best[end] {
				b.ends[end], best[end] = node, shares[node]
			}
		}
		if min(best[0], best[1]) > 0 && best[0]+best[1] > 1 {
			tightest.bridges = append(tightest.bridges, b)
		}
	})
	return tightest
}

// eachPassing visits each value that passes through a device, with the nodes that touch it, if there are several.
func (m *model) eachPassing(device int, visit func(v *value, touchers []int)) {
	var touchers []int
	for id := range m.values {
		v := &m.values[id]
		if !v.passes(device) {
			continue
		}
		if touchers = touchers[:0]; v.maker != none {
			touchers = append(touchers, v.maker)
		}
		if touchers = append(touchers, m.readers.at(id)...); len(touchers) > 1 {
			visit(v, touchers)
		}
	}
}

// relatives marks a node, its ancestors and its descendants.
func (m *model) relatives(node int) []bool {
	related := make([]bool, m.nodes)
	related[node] = true
	for earlier := node; earlier >= 0; earlier-- {
		for _, maker := range m.before.at(earlier) {
			related[maker] = related[maker] || related[earlier]
		}
	}
	for later := node; later < m.nodes; later++ {
		for _, reader := range m.after.at(later) {
			related[reader] = related[reader] || related[later]
		}
	}
	return related
}
