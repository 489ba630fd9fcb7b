package export

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/samber/lo"
)

// Manifest lists the parts of a model.
type Manifest struct {
	Format  string   `json:"format"`
	Outputs []string `json:"outputs"` // of the whole model
	Parts   []*Part  `json:"parts"`   // in running order
}

// Part is the ONNX file of one region. Each input is one of the model's, or an output of an earlier part.
type Part struct {
	File    string   `json:"file"`
	Device  string   `json:"device"`
	Nodes   int      `json:"nodes"`
	Inputs  []string `json:"inputs"`
	Outputs []string `json:"outputs"`

	nodes        map[*node]bool
	initializers []string
}

// Split returns a model for each region, and after them their manifest.
func (p *Placed) Split(ctx context.Context, dir string) (*Manifest, []File, error) {
	manifest := &Manifest{Format: "berth.split/1", Outputs: p.outputs, Parts: p.parts()}
	ports, err := p.declare(ctx, lo.Uniq(lo.FlatMap(manifest.Parts, func(part *Part, _ int) []string {
		return slices.Concat(part.Inputs, part.Outputs)
	})))
	if err != nil {
		return nil, nil, err
	}
	var files []File
	for i, part := range manifest.Parts {
		name := fmt.Sprintf("part_%03d", i)
		part.File, part.Nodes = name+".onnx", len(part.nodes)
		r := p.newRewriter(filepath.Join(dir, part.File))
		more, err := r.files(p.fields.without(modelTraining), r.partGraph(part, name, ports))
		if err != nil {
			return nil, nil, err
		}
		files = append(files, more...)
	}
	return manifest, append(files, File{filepath.Join(dir, "manifest.json"), func(_ context.Context, w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(manifest)
	}}), nil
}

// parts groups the nodes that the outputs need. Each part has its own copy of those that only depend on initializers.
func (p *Placed) parts() []*Part {
	live := p.liveNodes()
	regions := lo.Uniq(lo.FilterMap(live, func(n *node, _ int) (int, bool) { return p.region[n], !p.constant[n] }))
	if slices.Sort(regions); len(regions) == 0 {
		regions = []int{0}
	}
	var parts []*Part
	partOf := map[int]*Part{}
	for _, region := range regions {
		if len(parts) == 0 || parts[len(parts)-1].Device != p.devices[region] {
			parts = append(parts, &Part{Device: p.devices[region], Inputs: []string{}, nodes: map[*node]bool{}})
		}
		partOf[region] = parts[len(parts)-1]
	}
	var provide func(part *Part, name string)
	include := func(part *Part, n *node) {
		if !part.nodes[n] {
			part.nodes[n] = true
			for _, name := range n.inputs {
				provide(part, name)
			}
		}
	}
	provide = func(part *Part, name string) {
		switch maker := p.makers[name]; {
		case lo.HasKey(p.initializers, name):
			part.initializers = append(part.initializers, name)
		case maker == nil:
			part.Inputs = append(part.Inputs, name)
		case p.constant[maker]:
			include(part, maker)
		case partOf[p.region[maker]] != part:
			earlier := partOf[p.region[maker]]
			part.Inputs, earlier.Outputs = append(part.Inputs, name), append(earlier.Outputs, name)
		}
	}
	for _, name := range p.outputs {
		part := parts[len(parts)-1]
		if maker := p.makers[name]; maker != nil && !p.constant[maker] {
			part = partOf[p.region[maker]]
		}
		provide(part, name)
		part.Outputs = append(part.Outputs, name)
	}
	for _, n := range live {
		if !p.constant[n] {
			include(partOf[p.region[n]], n)
		}
	}
	for _, part := range parts {
		part.Inputs, part.Outputs, part.initializers = lo.Uniq(part.Inputs), lo.Uniq(part.Outputs), lo.Uniq(part.initializers)
	}
	return parts
}

func (m *Model) liveNodes() []*node {
	live := lo.Keyify(m.makersOf(m.outputs))
	for _, n := range slices.Backward(m.nodes) {
		if lo.HasKey(live, n) {
			for _, maker := range m.makersOf(n.inputs) {
				live[maker] = struct{}{}
			}
		}
	}
	return lo.Filter(m.nodes, func(n *node, _ int) bool { return lo.HasKey(live, n) })
}

func (r *rewriter) partGraph(part *Part, name string, ports map[string]rope) rope {
	graph := text(graphName, cmp.Or(r.graph.text(graphName), "model")+"_"+name)
	named, isOutput := map[string]bool{}, lo.Keyify(part.Outputs)
	for _, n := range r.nodes {
		if !part.nodes[n] {
			continue
		}
		fields := n.fields
		if named[fields.text(nodeName)] { // ONNX Runtime refuses a repeated name
			fields = fields.without(nodeName)
		}
		named[fields.text(nodeName)] = true
		graph = append(graph, nested(graphNode, r.message(nodeKind, fields))...)
		for _, value := range n.outputs {
			if declared, ok := r.declared[value]; ok && !lo.HasKey(isOutput, value) {
				graph = append(graph, nested(graphValueInfo, rope{declared.data})...)
			}
		}
	}
	for _, value := range part.Inputs {
		graph = append(graph, nested(graphInput, ports[value])...)
	}
	for _, value := range part.initializers {
		graph = append(graph, r.message(graphKind, message{r.initializers[value]})...)
		if declared := r.declared[value]; declared.number == graphInput { // as models before IR version 4 must
			graph = append(graph, declared.whole)
		}
	}
	for _, value := range part.Outputs {
		graph = append(graph, nested(graphOutput, ports[value])...)
	}
	return graph
}
