package exectest_test

import (
	"testing"

	"github.com/berth/berth/exec/cpu"
	"github.com/berth/berth/exec/exectest"
	"github.com/berth/berth/ir"
)

// A provider's own package has a test like this one, as examples/provider has.
func Example() {
	_ = func(t *testing.T) {
		exectest.Run(t, cpu.New(), exectest.Options{
			Required: func(n *ir.Node) bool { return n.Op.Name() == "MatMul" && n.Inputs[0].DType == ir.Float32 },
		})
	}
}
