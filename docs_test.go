package berth_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPublicPackagesHaveADocCommentAndAnExample(t *testing.T) {
	public := lo.Filter(goList(t, "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./..."), func(path string, _ int) bool {
		return !strings.Contains(path, "/internal/")
	})
	require.Contains(t, public, module+"passes")
	for _, path := range public {
		dir, files := "."+strings.TrimPrefix(path+"/", strings.TrimSuffix(module, "/")), token.NewFileSet()
		parsed := lo.Map(lo.Must(filepath.Glob(dir+"*.go")), func(name string, _ int) *ast.File {
			return lo.Must(parser.ParseFile(files, name, nil, parser.ParseComments))
		})
		runs := func(e *doc.Example) bool {
			return e.Output != "" || path == module+"exec/exectest" // whose suite needs a *testing.T
		}
		assert.True(t, slices.ContainsFunc(doc.Examples(parsed...), runs), "%s has no Example with output", path)
		p, err := doc.NewFromFiles(files, parsed, path)
		require.NoError(t, err)
		assert.Regexp(t, "^Package "+p.Name+" ", p.Doc, path)
	}
}

func TestEveryExampleIsListedAndTested(t *testing.T) {
	index := string(lo.Must(os.ReadFile("examples/README.md")))
	for _, dir := range goList(t, "-f", "{{.Dir}}", "./examples/...") {
		assert.Contains(t, index, "]("+filepath.Base(dir)+")")
		assert.NotEmpty(t, lo.Must(filepath.Glob(filepath.Join(dir, "*_test.go"))), dir)
	}
}

func TestLinksLeadToFiles(t *testing.T) {
	link := regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`)
	for _, page := range slices.Concat(lo.Must(filepath.Glob("*.md")), lo.Must(filepath.Glob("*/*.md"))) {
		for _, match := range link.FindAllStringSubmatch(string(lo.Must(os.ReadFile(page))), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), match[1]))
			assert.NoError(t, err, page)
		}
	}
}
