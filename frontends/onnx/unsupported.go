package onnx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// UnsupportedError lists all the operators of a model that berth cannot import. It is an [errors.ErrUnsupported].
type UnsupportedError struct{ Operators []UnsupportedOperator }

// UnsupportedOperator is one operator of an [UnsupportedError].
type UnsupportedOperator struct {
	Name  string // with its domain, unless that is the standard one
	Count int    // how many nodes use it
	Node  string // the first of them
}

func (e *UnsupportedError) Error() string {
	parts := make([]string, len(e.Operators))
	for i, o := range e.Operators {
		parts[i] = fmt.Sprintf("%s (%d nodes, such as %q)", o.Name, o.Count, o.Node)
		if o.Count == 1 {
			parts[i] = fmt.Sprintf("%s (1 node, %q)", o.Name, o.Node)
		}
	}
	return "unsupported operators: " + strings.Join(parts, ", ")
}

func (e *UnsupportedError) Unwrap() error { return errors.ErrUnsupported }

// unsupported collects operators by name.
type unsupported map[string]UnsupportedOperator

func (u unsupported) add(name, node string) {
	o, seen := u[name]
	if !seen {
		o = UnsupportedOperator{Name: name, Node: node}
	}
	o.Count++
	u[name] = o
}

func (u unsupported) orNil() error {
	if len(u) == 0 {
		return nil
	}
	byName := func(a, b UnsupportedOperator) int { return strings.Compare(a.Name, b.Name) }
	return &UnsupportedError{slices.SortedFunc(maps.Values(u), byName)}
}
