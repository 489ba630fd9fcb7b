// Package core holds the primitives: the small set of ops that a specialized graph consists of,
// and all that a provider has to run.
//
// Their attributes are concrete. Axes count from zero, sizes are numbers, and operands of one
// kind share a datum type. Arithmetic on 16-bit floats is carried out in float32.
package core
