// Provider adds a device of its own. berth gives it the nodes that it can run and that are worth their copies.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/frontends/text"
	"github.com/berth/berth/passes"
)

const search = `berth 1
input query: float32[1, 1024]
const projection: float32[1024, 4096] = uniform(1, -1, 1)
const documents: float32[4096, 2048] = uniform(2, -1, 1)
const k: int64[1] = [3]
project = MatMul(query, projection)
score = MatMul(project, documents)
scores, best = TopK{Axis: 1}(score, k)
output best`

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	model, err := text.Parse(strings.NewReader(search))
	if err != nil {
		return err
	}
	// The provider's devices join those of this machine.
	unit := passes.NewUnit(model, passes.Options{Providers: []exec.Provider{npu{}}})
	if err := passes.Run(ctx, unit, passes.Pipeline()...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unit.Executable.Close()) }()

	query := tensor.New(tensor.WithShape(1, 1024), tensor.WithBacking(slices.Repeat([]float32{1, -1}, 512)))
	results, err := unit.Executable.Run(ctx, map[string]*tensor.Dense{"query": query})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Best documents: %v\n\n", results["best"].Int64s())
	return unit.Describe(out)
}
