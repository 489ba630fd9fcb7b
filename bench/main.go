// Command bench times berth's CPU provider beside ONNX Runtime, and prints a Markdown table.
//
//	go run ./bench -python PYTHON -threads 1,2 FOLDER...
//
// Each folder has a model.onnx, and inputs and expected outputs in test_data_set_0. PYTHON needs the onnxruntime and
// onnx packages. Each engine runs in a process of its own, and they take turns, so that both meet the same noise.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

type options struct {
	python        string
	rounds, loads int
	turn          time.Duration
	cpuTime       bool
}

func main() {
	var o options
	flag.StringVar(&o.python, "python", "python3", "the `interpreter` that has onnxruntime and onnx")
	flag.IntVar(&o.rounds, "rounds", 5, "turns that each engine takes")
	flag.IntVar(&o.loads, "loads", 3, "times that each engine loads a model, in a new process")
	flag.DurationVar(&o.turn, "turn", 300*time.Millisecond, "how long a turn lasts")
	flag.BoolVar(&o.cpuTime, "cpu-time", false, "compare CPU time, for one thread on a busy machine")
	threads := flag.String("threads", "1,2", "the thread `counts` to compare at")
	child := flag.Bool("serve", false, "be berth's side of a comparison; for the command's own use")
	flag.Parse()
	if flag.NArg() == 0 || o.rounds < 1 || o.loads < 1 {
		fmt.Fprintln(os.Stderr, "usage: bench [flags] FOLDER...")
		flag.PrintDefaults()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	for text := range strings.SplitSeq(*threads, ",") {
		count, bad := strconv.Atoi(text)
		switch {
		case bad != nil || count < 1:
			err = fmt.Errorf("-threads: %q is not a positive number", text)
		case *child:
			err = serve(ctx, flag.Arg(0), count, os.Stdin, os.Stdout)
		default:
			err = o.table(ctx, os.Stdout, flag.Args(), count)
		}
		if err != nil {
			break
		}
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) table(ctx context.Context, w io.Writer, folders []string, threads int) error {
	fmt.Fprintf(w, "\nThreads: %d\n\n", threads)
	fmt.Fprintln(w, "| Model | berth, ms | ONNX Runtime, ms | Ratio | Load, ms | Its load, ms | Peak, MB | Its peak, MB | Allowed, MB |")
	fmt.Fprintln(w, "|---|--:|--:|--:|--:|--:|--:|--:|--:|")
	var logRatios float64
	for _, folder := range folders {
		ours, theirs, err := o.compare(ctx, folder, threads)
		if err != nil {
			return fmt.Errorf("%s: %w", folder, err)
		}
		ratio := median(ours.times) / median(theirs.times)
		logRatios += math.Log(ratio)
		fmt.Fprintf(w, "| %s | %.2f | %.2f | %.2f | %.0f | %.0f | %.0f | %.0f | %.0f |\n", filepath.Base(folder),
			median(ours.times)/1e6, median(theirs.times)/1e6, ratio,
			median(ours.loads)/1e6, median(theirs.loads)/1e6, ours.peak/1e6, theirs.peak/1e6, ours.allowance/1e6)
	}
	_, err := fmt.Fprintf(w, "| geometric mean | | | %.2f | | | | | |\n", math.Exp(logRatios/float64(len(folders))))
	return err
}

func (o options) compare(ctx context.Context, folder string, threads int) (ours, theirs *engine, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	if err := warmFileCache(folder); err != nil {
		return nil, nil, err
	}
	count := strconv.Itoa(threads)
	ours, theirs = &engine{name: "berth", cpuTime: o.cpuTime}, &engine{name: "ONNX Runtime", cpuTime: o.cpuTime}
	defer func() { err = errors.Join(err, ours.stop(), theirs.stop()) }()
	for range o.loads {
		if err := ours.restart(ctx, self, "-serve", "-threads", count, folder); err != nil {
			return ours, theirs, err
		}
		if err := theirs.restart(ctx, o.python, "-c", peerScript, folder, count); err != nil {
			return ours, theirs, err
		}
	}
	for range o.rounds {
		if err := errors.Join(ours.takeTurn(o.turn), theirs.takeTurn(o.turn)); err != nil {
			return ours, theirs, err
		}
	}
	return ours, theirs, nil
}

// warmFileCache reads a model's files, so that the engine that loads first does not pay for the disk.
func warmFileCache(folder string) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if err == nil && entry.Type().IsRegular() {
			var file *os.File
			if file, err = os.Open(filepath.Join(folder, entry.Name())); err == nil {
				_, err = io.Copy(io.Discard, file)
				err = errors.Join(err, file.Close())
			}
		}
	}
	return err
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
