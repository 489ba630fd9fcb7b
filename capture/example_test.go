package capture_test

import (
	"fmt"

	"github.com/berth/berth/capture"
)

// These come from the program's own CUDA bindings.
var (
	cuContext, cuStream uintptr
	launchAttention     func(stream uintptr, length int) error
)

// A decoder's sequence grows by one on each step. The first step instantiates a graph, and the others update it.
func Example() {
	stream, err := capture.Attach(cuContext, cuStream)
	if err != nil {
		fmt.Println(err)
		return
	}
	cache, err := capture.NewCache[int](stream, capture.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	for length := 1; length <= 50 && err == nil; length++ {
		err = cache.Run(capture.Work[int]{Key: length, Record: func(recorder *capture.Recorder) error {
			recorder.Label("attention")
			return launchAttention(recorder.Stream(), length)
		}})
	}
	fmt.Println(cache.Counters().Updates, err, cache.Close())
}

func ExampleUpdateError() {
	err := &capture.UpdateError{UpdateResultInfo: capture.UpdateResultInfo{
		Result:    capture.UpdateNodeTypeChanged,
		ErrorNode: &capture.Node{Index: 7, Label: "layer2/softmax"},
	}}
	fmt.Println(err)
	// Output: graph update refused: node type changed at "layer2/softmax" (node 7)
}
