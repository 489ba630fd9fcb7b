// Capture uses package capture alone, with a kernel and CUDA bindings of its own. It replays a graph, updates it to
// new sizes, and has an update refused. Without a GPU it says why, and stops.
package main
