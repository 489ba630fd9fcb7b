package mapped_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/mapped"
	"github.com/berth/berth/ir"
)

func bytesOf(length int) ir.Type { return ir.Type{DType: ir.Uint8, Shape: ir.Shape{length}} }

func counting(t *testing.T) (path string, data []byte) {
	path, data = filepath.Join(t.TempDir(), "weights"), make([]byte, 20000)
	for i := range data {
		data[i] = byte(i % 251)
	}
	require.NoError(t, os.WriteFile(path, data, 0o644))
	return path, data
}

func TestConstant(t *testing.T) {
	path, data := counting(t)
	file, err := mapped.Open(path)
	require.NoError(t, err)

	small, err := file.Constant(bytesOf(10), 3)
	require.NoError(t, err)
	assert.Equal(t, data[3:13], small.Data)
	assert.Nil(t, small.Origin.Evict)

	large, err := file.Constant(bytesOf(15000), 5000)
	require.NoError(t, err)
	assert.Same(t, &file.Bytes()[5000], &large.Data[0])
	large.Origin.Evict()
	assert.Equal(t, data[5000:], large.Data)
	assert.Equal(t, int64(5000), large.Origin.Offset)

	for _, offset := range []int64{-1, 5001, 1<<63 - 1} {
		_, err := file.Constant(bytesOf(15000), offset)
		assert.ErrorContains(t, err, "too few", "offset %d", offset)
	}
}

func TestMappingLastsAsLongAsItsConstants(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("reads /proc")
	}
	path, data := counting(t)
	isMapped := func() bool {
		runtime.GC()
		maps, err := os.ReadFile("/proc/self/maps")
		return err != nil || strings.Contains(string(maps), path)
	}
	file, err := mapped.Open(path)
	require.NoError(t, err)
	c, err := file.Constant(bytesOf(len(data)), 0)
	require.NoError(t, err)
	assert.Never(t, func() bool { return !isMapped() }, 50*time.Millisecond, 5*time.Millisecond)
	assert.Equal(t, data, c.Data)
	runtime.KeepAlive(c)
	assert.Eventually(t, func() bool { return !isMapped() }, 10*time.Second, 5*time.Millisecond)
}

func TestOpenRefusesFolders(t *testing.T) {
	_, err := mapped.Open(t.TempDir())
	assert.ErrorContains(t, err, "not a regular file")
}
