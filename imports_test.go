package berth_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/berth/berth/"

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// Dependencies count, not only imports, so an internal package cannot smuggle one layer into another.
func TestLayersDependOnlyDownwards(t *testing.T) {
	allowed := map[string][]string{
		"ir":        nil,
		"frontends": {"ir"},
		"costmodel": {"ir"},
		"placement": {"costmodel", "ir"},
		"capture":   nil,
		"exec":      {"ir", "costmodel", "capture"},
		"passes":    {"ir", "frontends", "costmodel", "placement", "capture", "exec"},
	}
	layer := func(path string) string { return strings.Split(strings.TrimPrefix(path, module), "/")[0] }
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...") {
		paths := strings.Fields(line)
		below, layered := allowed[layer(paths[0])]
		if !layered || strings.HasSuffix(paths[0], "/exectest") {
			continue
		}
		for _, path := range paths[1:] {
			if other := layer(path); strings.HasPrefix(path, module) && other != "internal" && other != layer(paths[0]) {
				assert.Contains(t, below, other, "%s depends on %s", paths[0], path)
			}
		}
	}
}

func TestExamplesUseOnlyPublicPackages(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"examples/...") {
		assert.NotContains(t, line, module+"internal")
	}
}

func TestOptionalLibrariesStayOut(t *testing.T) {
	links := func(library string, args ...string) bool {
		return slices.ContainsFunc(goList(t, append([]string{"-deps"}, args...)...), func(path string) bool {
			return strings.Contains(path, library)
		})
	}
	assert.True(t, links("gorgonia", module+"cmd/berth"))
	assert.False(t, links("gorgonia", module+"placement"))
	assert.False(t, links("purego", module+"placement"))
	assert.False(t, links("purego", "-tags", "nocuda", module+"cmd/berth"))
}
