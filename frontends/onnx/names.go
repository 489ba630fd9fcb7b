package onnx

import "strconv"

// names hands out unique names. A name from the file goes to its first bearer, never to a made-up one.
type names struct {
	taken  map[string]bool // false for one that is only reserved
	suffix map[string]int
}

func newNames() *names { return &names{taken: map[string]bool{}, suffix: map[string]int{}} }

func (n *names) reserve(name string) { n.taken[name] = false }

// claim returns a name that the file gives, with a suffix if it is taken.
func (n *names) claim(name string) string {
	if n.taken[name] {
		return n.invent(name)
	}
	n.taken[name] = true
	return name
}

// invent returns base, with a suffix if that is taken or reserved.
func (n *names) invent(base string) string {
	name := base
	for _, used := n.taken[name]; used; _, used = n.taken[name] {
		n.suffix[base]++
		name = base + "_" + strconv.Itoa(n.suffix[base]+1)
	}
	n.taken[name] = true
	return name
}
