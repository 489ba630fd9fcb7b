//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/berth/berth/capture"
)

const source = `
extern "C" __global__ void increment(int* counts, int length) {
  if (threadIdx.x < length) counts[threadIdx.x] += 1;
}`

// shape is all that a graph bakes in and that may change.
type shape struct{ length, launches int }

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) (err error) {
	gpu, err := openGPU(source, "increment")
	if err != nil {
		fmt.Fprintln(out, "There is no GPU to use:", err)
		return nil
	}
	defer func() { err = errors.Join(err, gpu.close()) }()

	stream, err := capture.Attach(gpu.context, gpu.stream)
	if err != nil {
		return err
	}
	cache, err := capture.NewCache[shape](stream, capture.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cache.Close()) }()

	for _, s := range []shape{{2, 1}, {2, 1}, {4, 1}, {6, 1}, {6, 2}, {6, 2}} {
		err := cache.Run(capture.Work[shape]{Key: s, Record: func(recorder *capture.Recorder) (err error) {
			recorder.Label("increment")
			for range s.launches {
				err = errors.Join(err, gpu.launch(recorder.Stream(), s.length))
			}
			return err
		}})
		if err != nil {
			return err
		}
		c := cache.Counters()
		fmt.Fprintf(out, "%+v gives %v: instantiations %d, updates %d, replays %d\n",
			s, *gpu.counts, c.Instantiations, c.Updates, c.Replays)
	}
	fmt.Fprintln(out, "The refused update:", cache.Counters().LastRefusal.Result)
	return nil
}
