package text_test

import (
	"fmt"
	"os"
	"strings"

	"github.com/berth/berth/frontends/text"
)

func Example() {
	graph, err := text.Parse(strings.NewReader(`berth 1
		input x: float32[batch, 3, 32, 32]
		const w: float32[8, 3, 3, 3] = uniform(1, -0.2, 0.2)  # seeded random weights
		features = Conv{Strides: [2, 2]}(x, w)
		y = Relu(features)
		output y`))
	if err == nil {
		graph.Nodes[0].Pin = "gpu0"
		err = text.Print(os.Stdout, graph)
	}
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// berth 1
	// input x: float32[batch, 3, 32, 32]
	// const w: float32[8, 3, 3, 3] = uniform(1, -0.2, 0.2)
	// features = Conv{Strides: [2, 2]}(x, w) @pin(gpu0)
	// y = Relu(features)
	// output y
}
