package ir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

// SmallConstant is the most elements that a constant can have for planning to read it.
const SmallConstant = 1024

// Key identifies the contents of a constant within a process. It survives specializing a graph
// again, so a provider that files packed or uploaded weights by key prepares them once.
type Key [16]byte

// Constant is a tensor that is fixed before the first run. It never changes once made.
// It is either stored, in Data, or computed from other constants by Recipe when it is lowered.
type Constant struct {
	Type
	Key    Key
	Data   []byte
	Recipe *Recipe
	Origin *Origin // set when Data comes from a file
}

// Recipe makes a constant: it is output number Output of Op applied to Inputs.
type Recipe struct {
	Op     Primitive
	Inputs []*Constant
	Output int
}

// Origin is where in a mapped file a constant lies. The mapping lasts as long as the Origin is reachable.
type Origin struct {
	Path   string
	Offset int64
	// Evict gives the constant's pages back to the system. They stay readable, from the file.
	// It is nil for a small constant, which was copied.
	Evict func()
}

// NewConstant returns a stored constant that shares t's memory. Equal small tensors get equal keys.
func NewConstant(t *Tensor) *Constant {
	c := &Constant{Type: t.Type, Data: t.Data}
	if t.Shape.Len() > SmallConstant {
		rand.Read(c.Key[:])
		return c
	}
	identity := append(make([]byte, 0, 128), byte(t.DType), byte(len(t.Shape)))
	for _, size := range t.Shape {
		identity = binary.AppendVarint(identity, int64(size))
	}
	c.Key = keyOf(append(identity, t.Data...))
	return c
}

// Derive returns the constant of type t that r makes, without computing it.
func Derive(t Type, r Recipe) *Constant {
	identity := fmt.Appendf(nil, "%T%#v%d", r.Op, r.Op, r.Output)
	for _, input := range r.Inputs {
		identity = append(identity, input.Key[:]...)
	}
	return &Constant{Type: t, Key: keyOf(identity), Recipe: &r}
}

func keyOf(identity []byte) Key {
	sum := sha256.Sum256(identity)
	return Key(sum[:len(Key{})])
}
