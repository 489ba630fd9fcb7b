package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
)

// elementwise emits the functions of core.Fn that are worth a vector loop.
func (e *emitter) elementwise() {
	unary := func(name string, f func(*emitter, vector) vector) {
		e.mapFunction(name, 1, func(e *emitter, in []vector) vector { return f(e, in[0]) })
	}
	binary := func(name string, f func(*emitter, vector, vector) vector) {
		e.mapFunction(name, 2, func(e *emitter, in []vector) vector { return f(e, in[0], in[1]) })
	}
	rounding := func(name string, mode operand.U8) {
		unary(name, func(e *emitter, x vector) vector { return e.round(x, mode) })
	}
	comparison := func(name string, predicate operand.U8) {
		binary(name, func(e *emitter, x, y vector) vector {
			return e.choose(e.compare(x, predicate, y), e.constant(1), e.constant(0))
		})
	}

	unary("Convert", func(_ *emitter, x vector) vector { return x })
	unary("Abs", (*emitter).abs)
	unary("Neg", (*emitter).neg)
	unary("Relu", func(e *emitter, x vector) vector { return e.atLeast(x, e.constant(0)) })
	rounding("Floor", downward)
	rounding("Ceil", upward)
	rounding("Round", toNearest)
	unary("Recip", func(e *emitter, x vector) vector { return e.div(e.constant(1), x) })
	unary("Sqrt", (*emitter).sqrt)
	unary("Exp", (*emitter).exp)
	unary("Log", (*emitter).log)
	unary("Erf", (*emitter).erf)
	unary("Tanh", (*emitter).tanh)
	unary("Sigmoid", (*emitter).sigmoid)
	unary("Silu", (*emitter).silu)
	unary("Gelu", (*emitter).gelu)
	unary("GeluTanh", (*emitter).geluTanh)
	unary("Softplus", (*emitter).softplus)
	unary("IsNaN", func(e *emitter, x vector) vector { return e.choose(e.isNaN(x), e.constant(1), e.constant(0)) })
	unary("Not", func(e *emitter, x vector) vector { return e.sub(e.constant(1), x) })
	binary("Add", (*emitter).add)
	binary("Sub", (*emitter).sub)
	binary("Mul", (*emitter).mul)
	binary("Div", (*emitter).div)
	binary("Min", (*emitter).min)
	binary("Max", (*emitter).max)
	binary("And", (*emitter).and)
	binary("Or", (*emitter).or)
	binary("Leaky", func(e *emitter, x, slope vector) vector {
		return e.choose(e.compare(x, less, e.constant(0)), e.mul(x, slope), x)
	})
	comparison("Equal", equal)
	comparison("Less", less)
	comparison("LessEqual", lessEqual)
	e.mapFunction("Where", 3, func(e *emitter, in []vector) vector {
		return e.choose(e.compare(in[0], notEqual, e.constant(0)), in[1], in[2])
	})
}

func (e *emitter) mapFunction(name string, arity int, f func(e *emitter, in []vector) vector) {
	e.function(name, "Elementwise", "Map[core."+name+"]", func(e *emitter) {
		field := func(i int, name string) memory {
			return e.fieldAt(fmt.Sprintf("Elementwise_In+%d*Operand__size+Operand_%s", i, name))
		}
		e.setTail(e.field("Columns"))
		out, outStride := e.integer(e.field("Out")), e.inBytes(e.field("OutStride"))
		rows, repeats := make([]integer, arity), make([]integer, arity)
		for i := range arity {
			rows[i], repeats[i] = e.integer(field(i, "Data")), e.GP64()
			e.MOVBQZX(field(i, "Broadcast"), repeats[i])
		}
		e.times("row", e.field("Rows"), func() {
			in := make([]vector, arity)
			for i, row := range rows {
				in[i] = e.broadcast(at(row))
			}
			e.across(e.field("Columns"), func(offset integer, partial bool) {
				for i, row := range rows {
					e.TESTQ(repeats[i], repeats[i])
					e.unless(e.JNE, func() { e.loadInto(in[i], indexed(row, offset), partial) })
				}
				e.store(f(e, in), indexed(out, offset), partial)
			})
			for i, row := range rows {
				e.ADDQ(e.inBytes(field(i, "Stride")), row)
			}
			e.ADDQ(outStride, out)
		})
	})
}
