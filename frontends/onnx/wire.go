package onnx

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/berth/berth/internal/mapped"
	"github.com/berth/berth/ir"
)

// decoder walks protobuf messages. It keeps its first error, after which every message looks empty.
type decoder struct {
	err     error
	nesting int
	sweep   *mapped.Sweep // of the file that the messages lie in, if any
}

// field is one field of a message. It has a scalar or data, as its kind says.
type field struct {
	number protowire.Number
	kind   protowire.Type
	scalar uint64
	data   []byte
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) limit(what string, count, most int) {
	if count > most {
		d.fail(limitError(what, most))
	}
}

func limitError(what string, most int) error {
	return fmt.Errorf("%s is %w (%d)", what, ir.ErrLimit, most)
}

// skip returns what follows the item that protowire measured, or fails if it could not.
func (d *decoder) skip(data []byte, length int) []byte {
	if length < 0 {
		d.fail(ErrDamaged)
		return nil
	}
	return data[length:]
}

func (d *decoder) fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for rest := message; len(rest) > 0 && d.err == nil; {
			number, kind, length := protowire.ConsumeTag(rest)
			rest = d.skip(rest, length)
			f := field{number: number, kind: kind}
			if kind == protowire.BytesType {
				f.data, length = protowire.ConsumeBytes(rest)
			} else {
				f.scalar, length = consumeScalar(kind, rest)
			}
			if rest = d.skip(rest, length); d.err != nil || !yield(f) {
				return
			}
			d.sweep.Pass(len(f.data))
		}
	}
}

// scalars yields the elements that a field adds to a repeated number, whether they are packed or not.
func (d *decoder) scalars(f field, kind protowire.Type) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.kind == kind {
			yield(f.scalar)
		}
		for rest := f.data; len(rest) > 0 && d.err == nil; {
			scalar, length := consumeScalar(kind, rest)
			if rest = d.skip(rest, length); d.err != nil || !yield(scalar) {
				return
			}
		}
	}
}

func consumeScalar(kind protowire.Type, data []byte) (scalar uint64, length int) {
	switch kind {
	case protowire.VarintType:
		return protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		bits, length := protowire.ConsumeFixed32(data)
		return uint64(bits), length
	}
	return 0, -1 // ONNX has no groups
}

// last returns the last field of a message that has this number, or the zero field.
func (d *decoder) last(message []byte, number protowire.Number) field {
	var found field
	for f := range d.fields(message) {
		if f.number == number {
			found = f
		}
	}
	return found
}

func (d *decoder) count(message []byte, number protowire.Number) int {
	count := 0
	for f := range d.fields(message) {
		if f.number == number {
			count++
		}
	}
	return count
}
