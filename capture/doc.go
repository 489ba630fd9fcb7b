// Package capture records GPU work as CUDA graphs, replays it, and updates it with every result checked.
//
// It works with anyone's kernels: it takes a raw CUcontext and CUstream, and a function that launches work on that
// stream by any means. It loads the driver at run time, without cgo.
//
// Most programs need only a [Cache], which decides for each call whether to replay, update, instantiate or launch
// directly. [Stream.Capture], [Graph] and [Executable] are the same steps taken by hand. The program in examples/capture
// is a whole use of the package, with bindings of its own.
//
// A recording function must issue the same calls in the same order each time, and must not allocate device or
// pinned memory, load or unload modules, or wait. A graph remembers addresses, not contents, so the buffers and
// modules that it uses must outlive it.
package capture
