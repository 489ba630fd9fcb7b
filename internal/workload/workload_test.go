package workload_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/ir"
)

type lookUp struct {
	width int
	table *[256]byte
}

func (lookUp) Name() string { return "LookUp" }

func TestKeyDoesNotDependOnAddresses(t *testing.T) {
	key := func(width int) string { return workload.Key(&ir.Node{Op: lookUp{width, new([256]byte)}}) }
	first, second := key(1), key(1)
	assert.Equal(t, first, second)
	assert.NotEqual(t, first, key(2))
}
