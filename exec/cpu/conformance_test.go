package cpu_test

import (
	"testing"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec/cpu"
	"github.com/berth/berth/exec/exectest"
	"github.com/berth/berth/internal/simd"
	"github.com/berth/berth/ir"
)

// onEveryPath runs test once for each instruction set that this processor has.
func onEveryPath(t *testing.T, test func(t *testing.T)) {
	for _, kernels := range simd.Available() {
		t.Run(kernels.Name, func(t *testing.T) {
			t.Setenv("BERTH_CPU_ISA", kernels.Name)
			test(t)
		})
	}
}

func device(t testing.TB, threads int) *costmodel.Device {
	detected, err := cpu.New().Detect()
	if err != nil {
		t.Fatal(err)
	}
	d := detected[0].Device
	d.Name, d.Threads = "cpu", threads
	return &d
}

func TestConformance(t *testing.T) {
	onEveryPath(t, func(t *testing.T) {
		exectest.Run(t, cpu.New(), exectest.Options{Device: device(t, 3), Required: func(*ir.Node) bool { return true }})
	})
}
