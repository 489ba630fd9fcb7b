package specialize_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
)

func withDims(names ...string) *ir.Graph {
	g := &ir.Graph{}
	g.AddInput("x", ir.Signature{DType: ir.Float32, Dims: lo.Map(names, func(name string, _ int) ir.Dim { return ir.Named(name) })})
	return g
}

func TestExpressionsFollowFromTheirNames(t *testing.T) {
	g := withDims("past", "past + 1", "2*(past - 1)", "past//2", "floor(past/3) + 1", "batch-size", "p2o.Dynamic.0")
	_, unbound, err := specialize.Bind(g, nil, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"past", "batch-size", "p2o.Dynamic.0"}, unbound.Dims)

	b, unbound, err := specialize.Bind(g, map[string]int{"past": 7, "batch-size": 2, "p2o.Dynamic.0": 5}, nil)
	require.NoError(t, err)
	require.Nil(t, unbound)
	assert.Equal(t, ir.Shape{7, 8, 12, 3, 3, 2, 5}, b.Inputs[0].Shape)

	grown, err := specialize.For(g, b.Inputs).Grow(g, map[string]int{"past": 30})
	require.NoError(t, err)
	assert.Equal(t, ir.Shape{30, 31, 58, 15, 11, 2, 5}, grown[0].Shape)
}

func TestExpressionCanBeBoundByItsOwnName(t *testing.T) {
	for _, dims := range []map[string]int{{"past + 1": 8}, {"past": 7}} {
		b, unbound, err := specialize.Bind(withDims("past + 1"), dims, nil)
		require.NoError(t, err)
		require.Nil(t, unbound)
		assert.Equal(t, ir.Shape{8}, b.Inputs[0].Shape)
	}
}
