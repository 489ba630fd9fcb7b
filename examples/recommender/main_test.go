package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheBusiestTableGetsTheMemory(t *testing.T) {
	for gib, want := range map[int64]string{
		4:  "user_row cpu memory item_row cpu memory history_rows cpu memory layer2 gpu0",
		8:  "user_row cpu memory item_row cpu memory history_rows gpu0 cheaper layer2 gpu0",
		15: "user_row cpu memory item_row gpu0 cheaper history_rows gpu0 cheaper layer2 gpu0",
	} {
		var out strings.Builder
		require.NoError(t, plan(t.Context(), &out, gib))
		assert.Contains(t, strings.Join(strings.Fields(out.String()), " "), want)
	}
}
