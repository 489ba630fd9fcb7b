// Package berth decides which ops of a model run on the CPU and which on a GPU, by total cost,
// proves how good the decision is, explains it, and runs it.
//
// The root package is empty. There are three ways in:
//
//   - [github.com/berth/berth/placement] solves placement for any compiler's own nodes and costs.
//   - [github.com/berth/berth/passes] runs berth's passes, or compiles a whole model.
//   - The command in cmd/berth does the same from scripts.
package berth
