package main

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/export"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op"
)

// files is the one way in which a command writes: atomically, and never over a file that it reads or has written.
type files struct {
	inputs  []string
	models  []string // those not yet searched for data files, which is needed only if a target exists
	written []string
}

// protect notes files that the command reads.
func (f *files) protect(paths ...string) { f.inputs = append(f.inputs, paths...) }

// protectModel notes a model's file and those of its weights.
func (f *files) protectModel(path string, g *ir.Graph) {
	f.protect(path)
	f.protectWeights(g)
	if !hasSuffix(path, ".berth") {
		f.models = append(f.models, path)
	}
}

// allInputs includes the data of ONNX initializers that no node reads, since other runtimes still want it.
func (f *files) allInputs() []string {
	for _, path := range f.models {
		if model, err := export.Open(path); err == nil {
			f.protect(model.DataFiles()...)
		}
	}
	f.models = nil
	return f.inputs
}

// protectWeights notes the files that hold a graph's constants.
func (f *files) protectWeights(g *ir.Graph) {
	seen, paths := map[*ir.Constant]bool{}, map[string]bool{}
	var visit func(c *ir.Constant)
	visit = func(c *ir.Constant) {
		if c == nil || seen[c] {
			return
		}
		if seen[c] = true; c.Origin != nil && !paths[c.Origin.Path] {
			paths[c.Origin.Path] = true
			f.protect(c.Origin.Path)
		}
		if c.Recipe != nil {
			for _, input := range c.Recipe.Inputs {
				visit(input)
			}
		}
	}
	for _, port := range g.Outputs {
		visit(port.Value.Const)
	}
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			if v != nil {
				visit(v.Const)
			}
		}
		if choice, ok := n.Op.(op.If); ok && choice.Then != nil && choice.Else != nil {
			f.protectWeights(choice.Then)
			f.protectWeights(choice.Else)
		}
	}
}

// check fails if write would refuse one of the targets. It lets a command fail before it works or writes anything.
func (f *files) check(targets ...string) error {
	for _, target := range targets {
		existing, err := os.Stat(target)
		switch {
		case err != nil: // there is nothing to lose
		case isAmong(existing, f.allInputs()):
			return fmt.Errorf("%s is an input, and will not be overwritten", target)
		case isAmong(existing, f.written):
			return fmt.Errorf("%s is named for two outputs", target)
		case !isPlainFile(target):
			return fmt.Errorf("%s is a folder, a link or a device, and will not be overwritten", target)
		}
	}
	return nil
}

func isAmong(file os.FileInfo, paths []string) bool {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && os.SameFile(file, info) {
			return true
		}
	}
	return false
}

func isPlainFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func (f *files) write(path string, write func(io.Writer) error) error {
	if err := f.check(path); err != nil {
		return err
	}
	f.written = append(f.written, path)
	return writeFile(path, write)
}

// writeFile replaces path only once write has succeeded. It streams, since weights may not fit in memory.
func writeFile(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	mode := os.FileMode(0o666)
	if existing, err := os.Stat(path); err == nil {
		mode = existing.Mode().Perm()
	}
	pending, err := os.OpenFile(filepath.Join(filepath.Dir(path), ".berth-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	}
	buffered := bufio.NewWriter(pending)
	if err = write(buffered); err == nil {
		err = errors.Join(buffered.Flush(), pending.Sync())
	}
	if err = errors.Join(err, pending.Close()); err == nil {
		err = os.Rename(pending.Name(), path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%s: %w", path, err), os.Remove(pending.Name()))
	}
	return nil
}
