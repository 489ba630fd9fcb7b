package ir

import (
	"fmt"
	"strings"
)

// DType is the type of a tensor's elements. The zero value means not yet known.
type DType uint8

// The datum types.
const (
	Float32 DType = iota + 1
	Float64
	Float16
	BFloat16
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Bool
)

var dtypes = [...]struct {
	name string
	size int
}{
	{"unknown", 0},
	{"float32", 4}, {"float64", 8}, {"float16", 2}, {"bfloat16", 2},
	{"int8", 1}, {"int16", 2}, {"int32", 4}, {"int64", 8},
	{"uint8", 1}, {"uint16", 2}, {"uint32", 4}, {"uint64", 8},
	{"bool", 1},
}

// Valid reports whether d is one of the datum types.
func (d DType) Valid() bool { return d >= Float32 && d <= Bool }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d >= Float32 && d <= BFloat16 }

// IsInteger reports whether d is a signed or unsigned integer type.
func (d DType) IsInteger() bool { return d >= Int8 && d <= Uint64 }

// Size returns the bytes in one element.
func (d DType) Size() int {
	if !d.Valid() {
		return 0
	}
	return dtypes[d].size
}

func (d DType) String() string {
	if !d.Valid() {
		return dtypes[0].name
	}
	return dtypes[d].name
}

// MarshalText returns the type's name.
func (d DType) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a type's name, in any letter case.
func (d *DType) UnmarshalText(text []byte) error {
	for i, dtype := range dtypes {
		if strings.EqualFold(dtype.name, string(text)) {
			*d = DType(i)
			return nil
		}
	}
	return fmt.Errorf("unknown datum type %q", text)
}
