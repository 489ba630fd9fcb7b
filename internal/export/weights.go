package export

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/berth/berth/internal/arena"
	"github.com/berth/berth/internal/mapped"
)

// A tensor of a page or more starts on a page, so that it can be mapped.
const pageBytes, smallAlignment = 4096, 64

// elementBits is indexed by TensorProto.DataType.
var elementBits = [...]int{0, 32, 8, 8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64, 64, 128, 16, 8, 8, 8, 8, 4, 4, 4, 8, 2, 2}

// weights is the external data of a new model. It is a copy, since ONNX's checker and ONNX Runtime
// follow no link, absolute path or "..".
type weights struct {
	source   string // the old model
	location string // of the new data, beside the new model
	files    map[string]*mapped.File
	pieces   []piece
	offsets  map[piece]int
	size     int
}

// piece is a tensor's place in the old data.
type piece struct {
	file           *mapped.File
	offset, length int
}

func newWeights(source, target string) weights {
	location := strings.NewReplacer("..", "__", `\`, "_").Replace(filepath.Base(target) + ".data")
	return weights{source: source, location: location, files: map[string]*mapped.File{}, offsets: map[piece]int{}}
}

func isExternal(tensor message) bool { return tensor.last(tensorLocation).scalar == 1 }

func externalEntries(tensor message) map[string]string {
	entries := map[string]string{}
	for _, f := range tensor.all(tensorExternal) {
		pair := parse(f.data)
		entries[pair.text(entryKey)] = pair.text(entryValue)
	}
	return entries
}

// move makes room for a tensor's data, and returns the fields that say where.
func (w *weights) move(tensor message) (rope, error) {
	p, err := w.find(tensor)
	if err != nil {
		return nil, err
	}
	if _, moved := w.offsets[p]; !moved {
		alignment := smallAlignment
		if p.length >= pageBytes {
			alignment = pageBytes
		}
		w.offsets[p] = arena.Align(w.size, alignment)
		w.pieces, w.size = append(w.pieces, p), w.offsets[p]+p.length
	}
	return slices.Concat(
		entry(tensorExternal, "location", w.location),
		entry(tensorExternal, "offset", strconv.Itoa(w.offsets[p])),
		entry(tensorExternal, "length", strconv.Itoa(p.length)),
	), nil
}

func (w *weights) find(tensor message) (p piece, err error) {
	entries := externalEntries(tensor)
	location := entries["location"]
	if w.files[location] == nil {
		if w.files[location], err = mapped.OpenBeside(w.source, location); err != nil {
			return p, err
		}
	}
	offset, offsetErr := strconv.Atoi(cmp.Or(entries["offset"], "0"))
	length, lengthErr := strconv.Atoi(cmp.Or(entries["length"], "0"))
	if err := cmp.Or(offsetErr, lengthErr); err != nil {
		return p, err
	}
	p = piece{w.files[location], offset, cmp.Or(length, tensorBytes(tensor))}
	if size := len(p.file.Bytes()); p.offset < 0 || p.length < 0 || p.offset > size-p.length {
		return p, fmt.Errorf("%q has %d bytes, too few for %d at offset %d", location, size, p.length, p.offset)
	}
	return p, nil
}

func tensorBytes(tensor message) int {
	bits := 0
	if code := tensor.last(tensorType).scalar; code < uint64(len(elementBits)) {
		bits = elementBits[code]
	}
	for _, f := range tensor.all(tensorDims) {
		if f.data == nil {
			bits *= int(f.scalar)
		}
		for size, length := protowire.ConsumeVarint(f.data); length > 0; size, length = protowire.ConsumeVarint(f.data) {
			bits, f.data = bits*int(size), f.data[length:]
		}
	}
	return (bits + 7) / 8
}

func (w *weights) write(ctx context.Context, out io.Writer) error {
	written := 0
	for _, p := range w.pieces {
		if _, err := out.Write(make([]byte, w.offsets[p]-written)); err != nil {
			return err
		}
		if err := copyMapped(ctx, out, p.file.Bytes()[p.offset:][:p.length], mapped.NewSweep(p.file)); err != nil {
			return err
		}
		p.file.Evict(p.offset, p.offset+p.length)
		written = w.offsets[p] + p.length
	}
	return nil
}

// DataFiles returns the paths of the model's external data, whether a node uses it or not.
func (m *Model) DataFiles() []string {
	defer runtime.KeepAlive(m.file)
	paths := map[string]bool{}
	var visit func(k kind, fields message, depth int)
	visit = func(k kind, fields message, depth int) {
		if k == tensorKind && isExternal(fields) {
			location := strings.ReplaceAll(externalEntries(fields)["location"], `\`, "/")
			paths[filepath.Join(filepath.Dir(m.path), filepath.FromSlash(location))] = true
		}
		for _, f := range fields {
			if child := children[k][f.number]; child != otherKind && depth < maxDepth {
				visit(child, parse(f.data), depth+1)
			}
		}
	}
	visit(modelKind, m.fields, 0)
	return slices.Sorted(maps.Keys(paths))
}

// sharesDataWith reports whether a model at path can use m's external data as it is.
func (m *Model) sharesDataWith(path string) bool {
	here, hereErr := os.Stat(filepath.Dir(m.path))
	there, thereErr := os.Stat(filepath.Dir(path))
	return hereErr == nil && thereErr == nil && os.SameFile(here, there) && !slices.ContainsFunc(m.DataFiles(), func(data string) bool {
		info, err := os.Lstat(data)
		return err != nil || !info.Mode().IsRegular()
	})
}
