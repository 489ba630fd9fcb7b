package ref_test

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// counted is a copy that brings its own kernel and counts its runs.
type counted struct {
	core.Concat
	runs *int
}

func (c counted) Eval(in, out []*ir.Tensor) error {
	*c.runs++
	copy(out[0].Data, in[0].Data)
	return nil
}

func derive(op ir.Primitive, in ...*ir.Constant) *ir.Constant {
	return &ir.Constant{Type: in[0].Type, Recipe: &ir.Recipe{Op: op, Inputs: in}}
}

func load(t *testing.T, c *ir.Constant) []int64 {
	loaded, err := ref.Load(c)
	require.NoError(t, err)
	return ir.Elements[int64](loaded.Data)
}

func TestLoadCopiesNeitherStoredDataNorViews(t *testing.T) {
	stored := ir.NewConstant(ints(1, 2))
	view := derive(core.Reshape{Shape: stored.Shape}, stored)
	assert.Same(t, &ir.Elements[int64](stored.Data)[0], &load(t, stored)[0])
	assert.Same(t, &ir.Elements[int64](stored.Data)[0], &load(t, view)[0])
}

func TestLoadMakesSharedPartsOnce(t *testing.T) {
	runs := 0
	c := derive(counted{runs: &runs}, ir.NewConstant(ints(1)))
	for range 60 {
		c = derive(core.Sub, c, derive(core.Neg, c))
	}
	assert.Equal(t, []int64{1 << 60}, load(t, c))
	assert.Equal(t, 1, runs)
}

func TestLoadNeedsNoStackForALongChain(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 18))
	one := ir.NewConstant(ints(1))
	c := one
	for range 20000 {
		c = derive(core.Add, c, one)
	}
	assert.Equal(t, []int64{20001}, load(t, c))
}

func TestLoadPicksTheOutputAndChecksItsType(t *testing.T) {
	c := derive(core.TopK{K: 2}, ir.NewConstant(ints(5, 9)))
	c.Recipe.Output = 1
	assert.Equal(t, []int64{1, 0}, load(t, c))
	c.DType = ir.Int8
	_, err := ref.Load(c)
	assert.ErrorContains(t, err, "making the int8[2] constant by TopK")
}
