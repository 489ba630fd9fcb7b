package onnx_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/frontends/onnx"
	"github.com/berth/berth/internal/onnxtest"
	"github.com/berth/berth/ir"
)

// runCases checks each folder under root, which has a model and its data sets, and returns how many there are.
func runCases(t *testing.T, root string) int {
	cases, err := os.ReadDir(root)
	require.NoError(t, err)
	for _, entry := range cases {
		t.Run(entry.Name(), func(t *testing.T) {
			folder := filepath.Join(root, entry.Name())
			graph, err := onnx.Load(filepath.Join(folder, "model.onnx"))
			require.NoError(t, err)
			for _, set := range onnxtest.DataSets(t, folder) {
				got, err := onnxtest.Interpret(graph, set.Inputs...)
				require.NoError(t, err)
				require.Len(t, got, len(set.Outputs))
				for i, want := range set.Outputs {
					assert.NoError(t, onnxtest.CompareElements(got[i], want), "output %d", i)
				}
			}
		})
	}
	return len(cases)
}

func TestNodeCases(t *testing.T) {
	root := onnxtest.Unpack(t, onnxtest.Shared(t, "onnx", "onnx-tests.tar.gz"))
	assert.Equal(t, 1095, runCases(t, filepath.Join(root, "node")))
}

// recordedCases returns the folder of the cases that testdata/record.py made with ONNX Runtime.
func recordedCases(t testing.TB) string {
	if root := os.Getenv("BERTH_ONNX_CASES"); root != "" {
		return root
	}
	return onnxtest.Unpack(t, filepath.Join("testdata", "recorded.tar.gz"))
}

func TestRecordedCases(t *testing.T) { assert.NotZero(t, runCases(t, recordedCases(t))) }

func run(t *testing.T, graph *ir.Graph, inputs []*ir.Tensor) ([]*ir.Tensor, error) {
	return onnxtest.Interpret(graph, inputs...)
}
