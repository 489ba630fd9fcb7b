package export

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/berth/berth/internal/mapped"
	"github.com/berth/berth/ir"
)

// maxDepth bounds messages within each other. The importer's own limit is reached first, where it looks.
const maxDepth = 256

// kind is a message of onnx.proto in which a node or a tensor may lie.
type kind int

const (
	otherKind kind = iota
	modelKind
	trainingKind
	functionKind
	graphKind
	nodeKind
	attributeKind
	sparseKind
	tensorKind
)

var children = [...]map[protowire.Number]kind{
	modelKind:     {modelGraph: graphKind, modelTraining: trainingKind, modelFunction: functionKind},
	trainingKind:  {1: graphKind, 2: graphKind},
	functionKind:  {7: nodeKind, 11: attributeKind},
	graphKind:     {graphNode: nodeKind, graphInitializer: tensorKind, 15: sparseKind},
	nodeKind:      {nodeAttribute: attributeKind},
	attributeKind: {5: tensorKind, attributeGraph: graphKind, 10: tensorKind, attributeGraphs: graphKind, 22: sparseKind, 23: sparseKind},
	sparseKind:    {1: tensorKind, 2: tensorKind},
	tensorKind:    nil,
}

// rewriter encodes messages for one new model. It drops old labels and moves external data. It keeps its first error.
type rewriter struct {
	*Model
	path    string
	weights weights
	inPlace bool // external data stays where it is
	dropped int  // labels
	depth   int
	err     error
}

func (m *Model) newRewriter(path string) *rewriter {
	return &rewriter{Model: m, path: path, weights: newWeights(m.path, path)}
}

func (r *rewriter) message(k kind, fields message) (encoded rope) {
	if r.depth++; r.depth > maxDepth {
		r.err, fields = cmp.Or(r.err, fmt.Errorf("nesting is %w (%d)", ir.ErrLimit, maxDepth)), nil
	}
	defer func() { r.depth-- }()
	var moved rope
	if k == tensorKind && isExternal(fields) && !r.inPlace {
		var err error
		if moved, err = r.weights.move(fields); err != nil {
			r.err = cmp.Or(r.err, fmt.Errorf("tensor %q: %w", fields.text(tensorName), err))
		}
		fields = fields.without(tensorExternal)
	}
	for _, f := range fields {
		switch child := children[k][f.number]; {
		case k == nodeKind && f.number == nodeMetadata && parse(f.data).text(entryKey) == labelKey:
			r.dropped++
		case child != otherKind && f.data != nil:
			encoded = append(encoded, nested(f.number, r.message(child, parse(f.data)))...)
		default:
			encoded = append(encoded, f.whole)
		}
	}
	return append(encoded, moved...)
}

// files returns the new model with these fields and this graph, after its weights if it has any.
func (r *rewriter) files(fields message, graph rope) ([]File, error) {
	var model rope
	for _, f := range fields {
		if f.number != modelGraph {
			model = append(model, r.message(modelKind, message{f})...)
		} else if graph != nil {
			model, graph = append(model, nested(modelGraph, graph)...), nil
		}
	}
	if r.err != nil {
		return nil, fmt.Errorf("%s: %w", r.Model.path, r.err)
	}
	if size := model.size(); size > math.MaxInt32 {
		return nil, fmt.Errorf("%s would be %s, more than an ONNX file can hold: save the model with external data",
			r.path, humanize.IBytes(uint64(size)))
	}
	var files []File
	if len(r.weights.pieces) > 0 {
		files = append(files, File{filepath.Join(filepath.Dir(r.path), r.weights.location), r.weights.write})
	}
	return append(files, File{r.path, func(ctx context.Context, w io.Writer) error {
		sweep := mapped.NewSweep(r.file)
		for _, piece := range model {
			if err := copyMapped(ctx, w, piece, sweep); err != nil {
				return err
			}
		}
		return nil
	}}), nil
}

// copyMapped writes bytes that may lie in the swept file, so that weights of any size pass through little memory.
func copyMapped(ctx context.Context, w io.Writer, data []byte, sweep *mapped.Sweep) error {
	for chunk := range slices.Chunk(data, 8<<20) {
		if _, err := w.Write(chunk); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		sweep.Pass(len(chunk))
	}
	return nil
}
