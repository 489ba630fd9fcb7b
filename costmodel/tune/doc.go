// Package tune chooses among interchangeable implementations by measuring them, and remembers the choice.
//
// A [Request] lists candidates, the first of which is the trusted reference. [Tuner.Select] promotes another only if
// it gives the reference's outputs and beats it in two independent rounds of paired runs, under the limits of a
// [StackPolicy]. The [Report] says why each candidate won or lost.
//
// The package knows nothing of graphs or devices: a candidate is a name and a few functions, and may stand for a
// kernel, a way to launch a region, or a whole plan.
package tune
