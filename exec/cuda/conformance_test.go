package cuda_test

import (
	"testing"

	"github.com/berth/berth/exec/cuda"
	"github.com/berth/berth/exec/exectest"
	"github.com/berth/berth/internal/cudatest"
)

func TestConformance(t *testing.T) {
	cudatest.Driver(t)
	cudatest.CheckLeaks(t)
	exectest.Run(t, cuda.New(cuda.Options{}), exectest.Options{Accelerator: true})
}
