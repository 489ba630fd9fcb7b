// Package ir is berth's intermediate representation: a graph of ops over typed values.
//
// A graph has two stages. As a frontend makes it, its inputs may have named dimensions and its
// ops may be composites (package op). Specializing binds the dimensions and expands the
// composites, after which every value has a [Type] and every op is a [Primitive] (package core),
// except in nodes whose shapes depend on data.
package ir
