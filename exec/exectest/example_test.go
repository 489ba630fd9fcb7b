package exectest_test

import (
	"testing"

	"github.com/berth/berth/exec"
	"github.com/berth/berth/exec/exectest"
	"github.com/berth/berth/ir"
)

// A provider's own package has a test like this one.
func Example() {
	var provider exec.Provider
	_ = func(t *testing.T) {
		exectest.Run(t, provider, exectest.Options{
			Accelerator: true,
			Required:    func(n *ir.Node) bool { return n.Op.Name() == "MatMul" && n.Inputs[0].DType == ir.Float32 },
		})
	}
}
