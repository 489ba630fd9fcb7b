// Tuning closes the loop between the cost model and this machine: it calibrates, profiles and tunes a small network,
// and then compiles it as any later program would, from the cache.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/berth/berth/costmodel/tune"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/exec/calibrate"
	"github.com/berth/berth/frontends/text"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/passes"
)

const network = `berth 1
input x: float32[300, 256]
const w1: float32[256, 768] = uniform(1, -0.1, 0.1)
const w2: float32[768, 256] = uniform(2, -0.1, 0.1)
widen = MatMul(x, w1)
hidden = Relu(widen)
narrow = MatMul(hidden, w2)
output narrow
`

func main() {
	// A real program leaves Options.Cache empty, and so shares the cache of berth calibrate and berth tune.
	cache, err := os.MkdirTemp("", "berth")
	if err == nil {
		err = errors.Join(run(context.Background(), os.Stdout, cache, 5*time.Second), os.RemoveAll(cache))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, cache string, budget time.Duration) error {
	model, err := text.Parse(strings.NewReader(network))
	if err != nil {
		return err
	}
	options := passes.Options{Cache: cache, Threads: 1}
	if _, err := passes.Calibrate(ctx, options, calibrate.Options{Budget: budget}); err != nil {
		return err
	}

	policy := tune.DefaultPolicy()
	policy.Budget = budget
	exploring := options
	exploring.Tuning = &policy
	unit := passes.NewUnit(model, exploring)
	if err := passes.Run(ctx, unit, passes.Fuse, passes.Tune); err != nil {
		return err
	}
	for _, choice := range unit.Choices {
		fmt.Fprintf(out, "%s %v\n%v\n", choice.Scope, choice.Nodes, choice.Report)
	}

	// With the default options, the passes time nothing and take what the cache holds.
	unit = passes.NewUnit(model, options)
	if err := passes.Run(ctx, unit, passes.Pipeline()...); err != nil {
		return err
	}
	return errors.Join(profile(ctx, out, unit), unit.Executable.Close())
}

func profile(ctx context.Context, out io.Writer, unit *passes.Unit) error {
	x, err := ir.NewTensor(unit.Graph.Inputs[0].Value.Type)
	if err != nil {
		return err
	}
	measured, err := unit.Profile(ctx, map[string]*exec.Buffer{"x": exec.Wrap(x)}, 10)
	if err != nil {
		return err
	}
	for _, n := range measured.Nodes {
		fmt.Fprintf(out, "%s ran %s on %s in %v, at %.0f GFLOP/s; the %s estimate was %v.\n",
			n.Name, n.Kernel, n.Device, n.Median, n.GFLOPS, n.PredictedSource, n.Predicted)
	}
	return nil
}
