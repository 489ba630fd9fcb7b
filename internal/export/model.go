// Package export carries a plan back to the ONNX file that it was made from, as labels or as one file per region.
// It edits the file's own messages, so what berth does not understand is kept.
package export

import (
	"context"
	"io"
	"runtime"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/internal/mapped"
)

// Model is an ONNX file, which the importer must have accepted.
type Model struct {
	path          string
	file          *mapped.File
	fields, graph message
	nodes         []*node          // of the main graph, each after those that it needs
	makers        map[string]*node // by value
	initializers  map[string]field
	declared      map[string]field // inputs, outputs and annotated values
	outputs       []string
}

// node is a node of the main graph.
type node struct {
	fields          message
	position        int      // in the file
	inputs, outputs []string // the inputs include what its subgraphs read
}

// File is one file of an export.
type File struct {
	Path  string
	Write func(ctx context.Context, w io.Writer) error
}

// Open maps a model.
func Open(path string) (*Model, error) {
	file, err := mapped.Open(path)
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(file)
	m := &Model{path: path, file: file, fields: parse(file.Bytes()), makers: map[string]*node{}}
	m.graph = parse(m.fields.last(modelGraph).data)
	m.initializers = lo.KeyBy(m.graph.all(graphInitializer), initializerName)
	m.declared = lo.KeyBy(slices.Concat(m.graph.all(graphValueInfo), m.graph.all(graphOutput), m.graph.all(graphInput)), declaredName)
	m.outputs = lo.Uniq(declaredNames(m.graph.all(graphOutput)))
	nodes := readNodes(m.graph, 0)
	for _, n := range nodes {
		for _, name := range n.outputs {
			m.makers[name] = n
		}
	}
	seen := map[*node]bool{}
	var visit func(n *node)
	visit = func(n *node) {
		if !seen[n] {
			seen[n] = true
			for _, maker := range m.makersOf(n.inputs) {
				visit(maker)
			}
			m.nodes = append(m.nodes, n)
		}
	}
	for _, n := range nodes {
		visit(n)
	}
	return m, nil
}

func (m *Model) makersOf(values []string) []*node {
	return lo.FilterMap(values, func(name string, _ int) (*node, bool) { return m.makers[name], m.makers[name] != nil })
}

func initializerName(f field) string { return parse(f.data).text(tensorName) }

func declaredName(f field) string { return parse(f.data).text(valueName) }

func declaredNames(fields message) []string {
	return lo.Map(fields, func(f field, _ int) string { return declaredName(f) })
}

func readNodes(graph message, depth int) []*node {
	return lo.Map(graph.all(graphNode), func(f field, position int) *node {
		n := &node{fields: parse(f.data), position: position}
		n.inputs, n.outputs = n.fields.texts(nodeInput), lo.Compact(n.fields.texts(nodeOutput))
		for _, attribute := range n.fields.all(nodeAttribute) {
			for _, inner := range parse(attribute.data).all(attributeGraph, attributeGraphs) {
				if depth < maxDepth { // past it, rewriting fails
					n.inputs = append(n.inputs, outerValues(parse(inner.data), depth+1)...)
				}
			}
		}
		n.inputs = lo.Uniq(lo.Compact(n.inputs))
		return n
	})
}

// outerValues returns what a subgraph reads but does not define.
func outerValues(graph message, depth int) []string {
	read, defined := declaredNames(graph.all(graphOutput)), declaredNames(graph.all(graphInput))
	for _, f := range graph.all(graphInitializer) {
		defined = append(defined, initializerName(f))
	}
	for _, n := range readNodes(graph, depth) {
		read, defined = append(read, n.inputs...), append(defined, n.outputs...)
	}
	return lo.Without(read, defined...)
}
