package text

import (
	"encoding"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// scalarKinds has the datum type that each kind of Go number, and bool, is written as.
var scalarKinds = map[reflect.Kind]ir.DType{
	reflect.Bool: ir.Bool, reflect.Float32: ir.Float32, reflect.Float64: ir.Float64,
	reflect.Int: ir.Int64, reflect.Uint: ir.Uint64,
	reflect.Int8: ir.Int8, reflect.Int16: ir.Int16, reflect.Int32: ir.Int32, reflect.Int64: ir.Int64,
	reflect.Uint8: ir.Uint8, reflect.Uint16: ir.Uint16, reflect.Uint32: ir.Uint32, reflect.Uint64: ir.Uint64,
}

// textual is an attribute that has a text form of its own.
type textual interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func (p *parser) op() ir.Op {
	at := p.atom("an op")
	known := p.ops.find(at.text)
	if primitive := p.ops.find("core." + at.text); known == nil && primitive != nil {
		p.failAt(at, "unknown op %v; the primitive is written %s", at, fullName(primitive))
	} else if known == nil {
		p.failAt(at, "unknown op %v", at)
	}
	if _, isFn := known.(core.Fn); isFn {
		return known
	}
	v := reflect.New(reflect.TypeOf(known)).Elem()
	if v.Kind() != reflect.Struct {
		p.failAt(at, "op %v is not a struct", at)
	}
	if p.at("{") {
		p.fields(v)
	}
	return v.Interface().(ir.Op)
}

// attribute parses into v, which is zero.
func (p *parser) attribute(v reflect.Value) {
	at := p.token
	if p.depth++; p.depth > maxDepth {
		p.failAt(at, "the nesting is %w (%d levels)", ir.ErrLimit, maxDepth)
	}
	switch target := v.Addr().Interface().(type) {
	case *ir.Graph:
		p.expect("graph")
		p.expect("{")
		*target = *p.body()
		p.expect("}")
	case *ir.Tensor:
		t := p.staticType()
		p.expect("=")
		*target = *p.tensor(t)
	case *ir.Type:
		*target = p.staticType()
	case *ir.Signature:
		*target = p.signature()
	case textual:
		p.check(at, target.UnmarshalText([]byte(p.atom("a name").text)))
	default:
		p.plainAttribute(v)
	}
	p.depth--
}

func (p *parser) plainAttribute(v reflect.Value) {
	switch dtype := scalarKinds[v.Kind()]; v.Kind() {
	case reflect.Struct:
		p.fields(v)
	case reflect.Slice, reflect.Array:
		p.items(v)
	case reflect.Pointer:
		if !p.accept("_") {
			v.Set(reflect.New(v.Type().Elem()))
			p.attribute(v.Elem())
		}
	case reflect.String:
		v.SetString(p.atom("a name or a string").text)
	default:
		if !dtype.Valid() {
			p.failAt(p.token, "an attribute of type %v cannot be written", v.Type())
		}
		setBits(v, dtype, p.element(dtype))
	}
}

func setBits(v reflect.Value, dtype ir.DType, bits uint64) {
	switch {
	case dtype == ir.Float32: // converting a NaN could change it
		v.Set(reflect.ValueOf(math.Float32frombits(uint32(bits))).Convert(v.Type()))
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(bits))
	case v.CanInt():
		v.SetInt(int64(bits))
	case v.CanUint():
		v.SetUint(bits)
	default:
		v.SetBool(bits != 0)
	}
}

func (p *parser) fields(v reflect.Value) {
	var seen []string
	p.list("{", "}", func() {
		at := p.atom("an attribute")
		var names []string
		for field := range v.Type().Fields() {
			if field.IsExported() {
				names = append(names, field.Name)
			}
		}
		i := slices.Index(names, at.text)
		if i < 0 {
			i = slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, at.text) })
		}
		if i < 0 {
			p.failAt(at, "%s has no attribute %v; it has %v", v.Type().Name(), at, names)
		}
		if slices.Contains(seen, names[i]) {
			p.failAt(at, "attribute %v is given twice", at)
		}
		seen = append(seen, names[i])
		p.expect(":")
		p.attribute(v.FieldByName(names[i]))
	})
}

func (p *parser) items(v reflect.Value) {
	at, items := p.token, reflect.MakeSlice(reflect.SliceOf(v.Type().Elem()), 0, 0)
	p.list("[", "]", func() {
		items = reflect.Append(items, reflect.Zero(v.Type().Elem()))
		p.attribute(items.Index(items.Len() - 1))
	})
	if v.Kind() == reflect.Array && items.Len() != v.Len() {
		p.failAt(at, "expected %d entries, found %d", v.Len(), items.Len())
	}
	v.Set(items.Convert(v.Type()))
}
