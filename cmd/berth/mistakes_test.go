package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// complaint runs a command that must end with a status, and returns its standard error.
func complaint(t *testing.T, status int, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	assert.Equal(t, status, execute(t.Context(), args, io.Discard, &stderr), args)
	return stderr.String()
}

func TestNumbersAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int{"1000": 1000, "010": 10, "1e6": 1e6, "2.5E+3": 2500} {
		assert.Equal(t, want, lo.Must(parseNumber(text, 1)), text)
	}
	for text, want := range map[string]string{
		"1,000": "written as 1000", "1.000": "written as 1000", "1.25e1": "not a whole number", "1e30": "is more than", "-3": "is less than 1",
	} {
		_, err := parseNumber(text, 1)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestARefusedOutputLeavesTheOthersUnwritten(t *testing.T) {
	model, dir := saveText(t, "m.berth", "berth 1\ninput x: float32[2]\ny = Relu(x)\noutput y"), t.TempDir()
	flags := []string{"--emit-problem", "--save", "--html", "--dot"}
	for _, refused := range flags {
		args := []string{"plan", model}
		for _, flag := range flags {
			args = append(args, flag, lo.Ternary(flag == refused, model, filepath.Join(dir, flag)))
		}
		assert.Contains(t, complaint(t, 1, args...), "is an input")
		assert.Empty(t, lo.Must(os.ReadDir(dir)), refused)
	}
}

func TestPreviousPlanIsAnInput(t *testing.T) {
	previous := saveText(t, "previous.json", allOnHost)
	assert.Contains(t, complaint(t, 1, "plan", storedProblem, "--previous", previous, "--html", previous), "is an input")
	assert.Empty(t, complaint(t, 0, "plan", storedProblem, "--previous", previous))
	assert.Contains(t, complaint(t, 0, "plan", ranker, "--dim", "batch=1", "--previous", previous), "the previous plan cannot be kept")
}

func TestThreadsBeyondThisMachineAreNotCountedOn(t *testing.T) {
	args := []string{"bench", ranker, "--dim", "batch=64", "--iterations", "1"}
	all, more := berthJSON[benchmark](t, args...), berthJSON[benchmark](t, append(args, "--threads", "9999")...)
	assert.Equal(t, runtime.GOMAXPROCS(0), more.Threads)
	assert.Equal(t, all.Predicted, more.Predicted)

	args = []string{"plan", ranker, "--dim", "batch=1", "--threads", "9999"}
	assert.Contains(t, complaint(t, 0, args...), "fewer threads")
	assert.Contains(t, berth(t, append(args, "--machine", "t4")...), "9,999 threads")
}

func TestExplainSaysWhyThereIsNoAccelerator(t *testing.T) {
	if strings.Contains(berth(t, "devices"), "gpu0") {
		t.Skip("this machine has a GPU")
	}
	assert.Regexp(t, `Not usable: .*\n.*--machine`, berth(t, "explain", ranker, "--dim", "batch=1"))
	assert.Regexp(t, `Not usable: .*\n.*--machine`, berth(t, "explain", ranker, "embed", "--dim", "batch=1"))
}

func TestInterruptedCommandSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var stderr strings.Builder
	require.Equal(t, 1, execute(ctx, []string{"run", ranker, "--dim", "batch=1"}, io.Discard, &stderr))
	assert.Equal(t, "berth: interrupted\n", stderr.String())
}
