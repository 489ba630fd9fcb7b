package ir

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// Limits far above real models. They keep every size and offset inside an int.
const (
	MaxRank     = 32
	MaxElements = 1 << 40
	MaxNodes    = 1 << 22
)

// ErrLimit reports input beyond a documented limit.
var ErrLimit = errors.New("beyond berth's limits")

// Shape is the size of each axis. A scalar has none. Shapes are shared, so clone one to change it.
type Shape []int

// Len returns the number of elements.
func (s Shape) Len() int {
	n := 1
	for _, size := range s {
		n *= size
	}
	return n
}

// Strides returns the step of each axis in row-major order, in elements.
func (s Shape) Strides() []int {
	strides := make([]int, len(s))
	step := 1
	for axis := len(s) - 1; axis >= 0; axis-- {
		strides[axis] = step
		step *= s[axis]
	}
	return strides
}

// With returns a copy of s in which axis has the given size.
func (s Shape) With(axis, size int) Shape {
	s = slices.Clone(s)
	s[axis] = size
	return s
}

// Check reports a negative size, or a rank or length beyond the limits.
func (s Shape) Check() error {
	if len(s) > MaxRank {
		return fmt.Errorf("rank %d is %w (%d)", len(s), ErrLimit, MaxRank)
	}
	elements := uint64(1)
	for _, size := range s {
		if size < 0 {
			return fmt.Errorf("shape %v has a negative size", s)
		}
		var high uint64
		if high, elements = bits.Mul64(elements, uint64(max(size, 1))); high != 0 || elements > MaxElements {
			return fmt.Errorf("shape %v is %w (%d elements)", s, ErrLimit, MaxElements)
		}
	}
	return nil
}

func (s Shape) String() string { return bracket(s, strconv.Itoa) }

// Type is a datum type and a shape. Elements are stored densely, in row-major order.
type Type struct {
	DType DType
	Shape Shape
}

// Known reports whether the type has been determined.
func (t Type) Known() bool { return t.DType != 0 }

// Bytes returns the size of a tensor of this type.
func (t Type) Bytes() int { return t.Shape.Len() * t.DType.Size() }

// Equal reports whether t and u are the same type.
func (t Type) Equal(u Type) bool { return t.DType == u.DType && slices.Equal(t.Shape, u.Shape) }

// Check reports a type that no tensor can have.
func (t Type) Check() error {
	if !t.DType.Valid() {
		return errors.New("the datum type is unknown")
	}
	return t.Shape.Check()
}

func (t Type) String() string { return t.DType.String() + t.Shape.String() }

// Dim is one axis of a [Signature]: a fixed Size, or a size chosen later.
type Dim struct {
	Size int    // negative when the size is chosen later
	Name string // "batch", an expression such as "past + 1", or empty
}

// Named returns a dimension whose size is bound later.
func Named(name string) Dim { return Dim{Size: -1, Name: name} }

// Fixed returns a dimension of a fixed size.
func Fixed(size int) Dim { return Dim{Size: size} }

func (d Dim) String() string {
	switch {
	case d.Size >= 0:
		return strconv.Itoa(d.Size)
	case d.Name == "":
		return "?"
	}
	return d.Name
}

// Signature is a declared type, whose dimensions may be named.
type Signature struct {
	DType   DType
	Dims    []Dim
	AnyRank bool // nothing is declared about the shape
}

// Signature returns the signature that only t matches.
func (t Type) Signature() Signature {
	dims := make([]Dim, len(t.Shape))
	for axis, size := range t.Shape {
		dims[axis] = Fixed(size)
	}
	return Signature{DType: t.DType, Dims: dims}
}

// Static returns the one type that matches s, if there is only one.
func (s Signature) Static() (Type, bool) {
	shape := make(Shape, len(s.Dims))
	for axis, dim := range s.Dims {
		if dim.Size < 0 {
			return Type{}, false
		}
		shape[axis] = dim.Size
	}
	if s.AnyRank || !s.DType.Valid() {
		return Type{}, false
	}
	return Type{s.DType, shape}, true
}

// Matches reports whether t has the signature's datum type, rank and fixed sizes.
func (s Signature) Matches(t Type) bool {
	fits := func(d Dim, size int) bool { return d.Size < 0 || d.Size == size }
	return s.DType == t.DType && (s.AnyRank || slices.EqualFunc(s.Dims, t.Shape, fits))
}

func (s Signature) String() string {
	if s.AnyRank {
		return s.DType.String() + "[...]"
	}
	return s.DType.String() + bracket(s.Dims, Dim.String)
}

func bracket[T int | Dim](items []T, format func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = format(item)
	}
	return "[" + strings.Join(parts, ",") + "]"
}
