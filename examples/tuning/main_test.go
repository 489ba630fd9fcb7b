package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCalibratesTunesAndProfiles(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, t.TempDir(), 100*time.Millisecond))
	assert.Regexp(t, `operator \[\w+\]\ncandidate +verdict`, out.String())
	assert.Regexp(t, `narrow ran .* the calibrated estimate was`, out.String())
}
