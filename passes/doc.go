// Package passes compiles a graph: it costs it, places it and lowers it to an executable.
//
// [Compile] runs the whole pipeline:
//
//	specialize → fold, cse, deadcode → fuse → annotate → enumerate → place → partition → allocate → tune → lower
//
// [Run] runs any part of it on a [Unit], beside the caller's own passes. Nothing before [Lower]
// needs the machine that it plans for.
package passes
