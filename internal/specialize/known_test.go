package specialize_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/frontends/text"
	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
)

// reshapeBy specializes a graph in which the shape of x comes from the greatest element of a.
func reshapeBy(t *testing.T, statements string) (*ir.Graph, error) {
	g, err := text.Parse(strings.NewReader(`berth 1
		input x: float32[1]
		const m: float32[1024, 1024] = 1
		const one: int64[1] = [1]
		` + statements + `
		most = Reduce{Kind: Max}(a)
		size = Cast{To: int64}(most)
		shape = Mul(size, one)
		y = Reshape(x, shape)
		output y`))
	require.NoError(t, err)
	return specialize.Graph(g, specialize.For(g, []ir.Type{g.Inputs[0].Value.Type}))
}

func TestCostlyShapesAreRefusedBeforeTheyAreComputed(t *testing.T) {
	for _, statements := range []string{
		"a = MatMul(m, m)",
		"const huge: float32[1000000, 1000] = uniform(1, 0, 1)\nconst a = core.Reduce{To: 2}(huge)",
	} {
		_, err := reshapeBy(t, statements)
		assert.ErrorIs(t, err, ir.ErrLimit, statements)
	}
}

func TestConstantsAreNotComputedForAShapeThatNeedsAnInput(t *testing.T) {
	g, err := reshapeBy(t, "costly = MatMul(m, m)\na = Add(costly, x)")
	require.NoError(t, err)
	assert.True(t, g.Outputs[0].Value.Bounded)
}
