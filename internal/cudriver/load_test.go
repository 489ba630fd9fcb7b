package cudriver

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/dynlib"
)

func TestLoadSaysWhy(t *testing.T) {
	_, err := load("libberth-absent.so")
	if errors.Is(err, dynlib.ErrUnsupported) {
		t.Skip(err)
	}
	assert.ErrorContains(t, err, "libberth-absent.so")

	_, err = load("libc.so.6")
	assert.EqualError(t, err, "libc.so.6 has no function cuInit")

	if toolkit := os.Getenv("BERTH_TEST_TOOLKIT"); toolkit != "" {
		_, _ = Load() // The stub has the driver's name, which goes to whichever is opened first.
		_, err = load(filepath.Join(toolkit, "lib", "stubs", "libcuda.so"))
		assert.ErrorIs(t, err, Code(34), "NVIDIA's link stub has every function, and refuses to start")
	}
}
