package text

import (
	"math"
	"reflect"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

func (p *printer) op(o ir.Op) {
	if o == nil {
		p.fail("an op is nil")
	}
	p.write(p.ops.name(o))
	if _, isFn := o.(core.Fn); isFn {
		return
	}
	v := reflect.New(reflect.TypeOf(o)).Elem()
	if v.Kind() != reflect.Struct {
		p.fail("op %T is not a struct", o)
	}
	if v.Set(reflect.ValueOf(o)); !omitted(v) {
		p.fields(v)
	}
}

// omitted reports whether v is what the parser gives for an attribute that is left out. That is not so of −0.
func omitted(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Float32, reflect.Float64:
		return math.Float64bits(v.Float()) == 0
	case reflect.Struct:
		for _, field := range v.Fields() {
			if !omitted(field) {
				return false
			}
		}
	}
	return v.IsZero()
}

// attribute prints v, which is addressable.
func (p *printer) attribute(v reflect.Value) {
	if p.depth++; p.depth > maxDepth {
		p.fail("the nesting is %w (%d levels)", ir.ErrLimit, maxDepth)
	}
	switch value := v.Addr().Interface().(type) {
	case *ir.Graph:
		p.write("graph {")
		p.indent++
		p.body(value)
		p.indent--
		p.line("}")
	case *ir.Tensor:
		p.write(formatType(value.Type), " = ")
		p.elements(value)
	case *ir.Type:
		p.write(formatType(*value))
	case *ir.Signature:
		p.write(formatSignature(*value))
	case textual:
		text, err := value.MarshalText()
		if err != nil {
			p.fail("%w", err)
		}
		p.write(formatName(string(text)))
	default:
		p.plainAttribute(v)
	}
	p.depth--
}

func (p *printer) plainAttribute(v reflect.Value) {
	switch dtype := scalarKinds[v.Kind()]; v.Kind() {
	case reflect.Struct:
		p.fields(v)
	case reflect.Slice, reflect.Array:
		p.list("[", "]", v.Len(), func(i int) { p.attribute(v.Index(i)) })
	case reflect.Pointer:
		if v.IsNil() {
			p.write("_")
		} else {
			p.attribute(v.Elem())
		}
	case reflect.String:
		p.write(formatName(v.String()))
	default:
		if !dtype.Valid() {
			p.fail("an attribute of type %v cannot be written", v.Type())
		}
		p.write(formatElement(dtype, bitsOf(v, dtype)))
	}
}

func bitsOf(v reflect.Value, dtype ir.DType) uint64 {
	switch {
	case dtype == ir.Float32: // converting a NaN could change it
		return uint64(math.Float32bits(v.Convert(reflect.TypeFor[float32]()).Interface().(float32)))
	case v.CanFloat():
		return math.Float64bits(v.Float())
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case v.Bool():
		return 1
	}
	return 0
}

func (p *printer) fields(v reflect.Value) {
	var given []reflect.StructField
	for field, value := range v.Fields() {
		if omitted(value) {
			continue
		}
		if given = append(given, field); !field.IsExported() {
			p.fail("field %s of %v is not exported", field.Name, v.Type())
		}
	}
	p.list("{", "}", len(given), func(i int) {
		p.write(given[i].Name, ": ")
		p.attribute(v.FieldByIndex(given[i].Index))
	})
}
