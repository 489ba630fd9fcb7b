package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/berth/berth/internal/onnxtype"
	"github.com/berth/berth/ir"
)

// The messages of onnx.proto, as far as berth needs them. Tensors stay encoded until they are used.

type modelProto struct {
	plausible bool // it starts as a model does
	producer  string
	opsets    map[string]int
	graph     *graphProto
	functions map[functionID]*functionProto
}

type graphProto struct {
	name            string
	nodes           []*nodeProto
	inputs, outputs []string
	initializers    map[string][]byte
	types           map[string]declaration
	captured        []string // the values that it takes from the graphs around it
}

type functionProto struct {
	graphProto
	opsets   map[string]int
	defaults []*attributeProto
}

type nodeProto struct {
	functionID
	name            string
	inputs, outputs []string
	attributes      []*attributeProto
}

type operatorID struct{ domain, operator string }

type functionID struct {
	operatorID
	overload string
}

// declaration is a value's declared type, or why berth cannot hold it.
type declaration struct {
	ir.Signature
	err     error
	isInput bool
}

func newOperatorID(domain, operator string) operatorID {
	if domain == "ai.onnx" {
		domain = ""
	}
	return operatorID{domain, operator}
}

func (id operatorID) String() string {
	if id.domain == "" {
		return id.operator
	}
	return id.domain + "." + id.operator
}

func (d *decoder) model(message []byte) *modelProto {
	m := &modelProto{opsets: map[string]int{}, functions: map[functionID]*functionProto{}}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			m.plausible = f.kind == protowire.VarintType
		case 2: // the producer's name, where a tensor has a number
			m.plausible, m.producer = m.plausible && f.kind == protowire.BytesType, string(f.data)
		case 7:
			if f.kind == protowire.BytesType {
				m.graph = d.graph(f.data)
			}
		case 8:
			d.opset(f.data, m.opsets)
		case 25:
			id, function := d.function(f.data)
			m.functions[id] = function
		}
	}
	return m
}

func (d *decoder) opset(message []byte, versions map[string]int) {
	if version := int(d.last(message, 2).scalar); version > 0 {
		versions[newOperatorID(string(d.last(message, 1).data), "").domain] = version
	}
}

func (d *decoder) graph(message []byte) *graphProto {
	d.nesting++
	defer func() { d.nesting-- }()
	d.limit("the nesting of graphs", d.nesting, maxNesting)
	d.limit("the number of nodes", d.count(message, 1), ir.MaxNodes)
	g := &graphProto{initializers: map[string][]byte{}, types: map[string]declaration{}}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			g.nodes = append(g.nodes, d.node(f.data))
		case 2:
			g.name = string(f.data)
		case 5:
			g.initializers[string(d.last(f.data, tensorName).data)] = f.data
		case 11:
			g.inputs = d.appendName(g.inputs, d.declare(g, f.data, true))
		case 12:
			g.outputs = d.appendName(g.outputs, d.declare(g, f.data, false))
		case 13:
			d.declare(g, f.data, false)
		case 15:
			d.fail(fmt.Errorf("initializer %q: %w", d.last(d.last(f.data, 1).data, tensorName).data, errSparse))
		}
	}
	if d.nesting > 1 {
		g.captured = g.freeNames()
	}
	return g
}

func (d *decoder) appendName(names []string, name string) []string {
	d.limit("the number of inputs or outputs", len(names), maxList)
	return append(names, name)
}

// declare records a value's type and returns its name. What an input declares outranks other annotations.
func (d *decoder) declare(g *graphProto, valueInfo []byte, isInput bool) string {
	name := string(d.last(valueInfo, 1).data)
	if earlier, seen := g.types[name]; isInput || !seen || !earlier.isInput && (earlier.err != nil || earlier.AnyRank) {
		declared := d.declaration(d.last(valueInfo, 2).data)
		declared.isInput = isInput
		g.types[name] = declared
	}
	return name
}

func (d *decoder) declaration(typeProto []byte) declaration {
	tensor := d.last(typeProto, 1)
	if tensor.number == 0 {
		return declaration{err: errors.New("it is not declared as a tensor, and other types are not supported")}
	}
	dtype, err := onnxtype.DType(int(d.last(tensor.data, 1).scalar))
	shape := d.last(tensor.data, 2)
	if d.count(shape.data, 1) > ir.MaxRank {
		return declaration{err: limitError("its rank", ir.MaxRank)}
	}
	signature := ir.Signature{DType: dtype, AnyRank: shape.number == 0}
	fixed := ir.Shape{}
	for f := range d.fields(shape.data) {
		if f.number == 1 {
			dim := d.dim(f.data)
			signature.Dims, fixed = append(signature.Dims, dim), append(fixed, max(dim.Size, 1))
		}
	}
	return declaration{Signature: signature, err: cmp.Or(err, fixed.Check())}
}

func (d *decoder) dim(message []byte) ir.Dim {
	if size := d.last(message, 1); size.number != 0 && int(size.scalar) >= 0 {
		return ir.Fixed(int(size.scalar))
	}
	// Exporters write these for "unknown", so two dimensions that share one need not be equal.
	name := string(d.last(message, 2).data)
	if name == "?" || name == "-1" || name == "None" {
		name = ""
	}
	return ir.Named(name)
}

func (d *decoder) function(message []byte) (functionID, *functionProto) {
	d.limit("the number of nodes", d.count(message, 7), ir.MaxNodes)
	d.nesting++
	defer func() { d.nesting-- }()
	var id functionID
	fn := &functionProto{graphProto: graphProto{types: map[string]declaration{}}, opsets: map[string]int{}}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			id.operator = string(f.data)
		case 4:
			fn.inputs = d.appendName(fn.inputs, string(f.data))
		case 5:
			fn.outputs = d.appendName(fn.outputs, string(f.data))
		case 7:
			fn.nodes = append(fn.nodes, d.node(f.data))
		case 9:
			d.opset(f.data, fn.opsets)
		case 10:
			id.domain = string(f.data)
		case 11:
			fn.defaults = d.appendAttribute(fn.defaults, f.data)
		case 12:
			d.declare(&fn.graphProto, f.data, false)
		case 13:
			id.overload = string(f.data)
		}
	}
	id.operatorID = newOperatorID(id.domain, id.operator)
	return id, fn
}

func (d *decoder) node(message []byte) *nodeProto {
	n := &nodeProto{}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			n.inputs = d.appendName(n.inputs, string(f.data))
		case 2:
			n.outputs = d.appendName(n.outputs, string(f.data))
		case 3:
			n.name = string(f.data)
		case 4:
			n.operator = string(f.data)
		case 5:
			n.attributes = d.appendAttribute(n.attributes, f.data)
		case 7:
			n.domain = string(f.data)
		case 8:
			n.overload = string(f.data)
		}
	}
	if n.operator == "" {
		d.fail(fmt.Errorf("%w: node %q has no operator", ErrDamaged, n.name))
	}
	n.operatorID = newOperatorID(n.domain, n.operator)
	return n
}

// attributeKind is AttributeProto.AttributeType.
type attributeKind int

const (
	floatKind attributeKind = iota + 1
	intKind
	stringKind
	tensorKind
	graphKind
	floatsKind
	intsKind
	stringsKind
)

type attributeProto struct {
	name      string
	reference string // the attribute of the enclosing function that gives the value
	kind      attributeKind
	float     float64
	integer   int
	data      []byte // a string, or an encoded tensor
	graph     *graphProto
	floats    []float64
	ints      []int
	strings   []string
}

func (d *decoder) appendAttribute(list []*attributeProto, message []byte) []*attributeProto {
	d.limit("the number of attributes", len(list), maxAttributes)
	a := &attributeProto{}
	var declared attributeKind
	for f := range d.fields(message) {
		switch {
		case f.number == 1:
			a.name = string(f.data)
		case f.number == 20:
			declared = attributeKind(f.scalar)
		case f.number == 21:
			a.reference = string(f.data)
		case f.number <= 9: // the value's fields are in the order of the kinds
			a.kind = attributeKind(f.number - 1)
			d.attributeValue(a, f)
		}
	}
	if a.name == "" {
		d.fail(fmt.Errorf("%w: an attribute has no name", ErrDamaged))
	}
	a.kind = cmp.Or(declared, a.kind)
	return append(list, a)
}

func (d *decoder) attributeValue(a *attributeProto, f field) {
	const what = "the length of an attribute"
	switch a.kind {
	case floatKind:
		a.float = float64(math.Float32frombits(uint32(f.scalar)))
	case intKind:
		a.integer = int(f.scalar)
	case stringKind, tensorKind:
		a.data = f.data
	case graphKind:
		a.graph = d.graph(f.data)
	case floatsKind:
		for bits := range d.scalars(f, protowire.Fixed32Type) {
			a.floats = append(a.floats, float64(math.Float32frombits(uint32(bits))))
			d.limit(what, len(a.floats), maxList)
		}
	case intsKind:
		for scalar := range d.scalars(f, protowire.VarintType) {
			a.ints = append(a.ints, int(scalar))
			d.limit(what, len(a.ints), maxList)
		}
	case stringsKind:
		a.strings = append(a.strings, string(f.data))
		d.limit(what, len(a.strings), maxList)
	}
}
