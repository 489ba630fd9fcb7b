// Package exec runs a placed graph.
//
// A [Provider] owns the kernels of one kind of device. An [Executable] runs the regions of a
// [Schedule] in order, each through its device's provider, and moves values between them.
// A program gets its Executable from passes.Compile.
package exec
