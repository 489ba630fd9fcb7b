// Apirecord prints the public API of the module in the current folder as Go declarations, a file for each package.
// With bodies for its functions the record compiles, so apidiff can read it. Unlike export data it can be reviewed in
// a diff, and does not change with the version of Go.
package main

import (
	"fmt"
	"go/constant"
	"go/format"
	"go/types"
	"log"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, "./...")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		log.Fatalln("the packages do not load:", err)
	}
	r := record{module: loaded[0].Module.Path + "/", packages: map[string]*types.Package{}, files: map[string]*file{}}
	for _, p := range loaded {
		if p.Name == "main" || strings.Contains(p.PkgPath+"/", "/internal/") {
			continue
		}
		for _, name := range p.Types.Scope().Names() {
			if object := p.Types.Scope().Lookup(name); object.Exported() {
				r.add(object)
			}
		}
	}
	fmt.Println("The public API, on linux/amd64. `.ci/api record` writes this file, and `.ci/api` compares it with the code.")
	for _, path := range slices.Sorted(maps.Keys(r.files)) {
		source, err := r.files[path].source(r.packages[path].Name())
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		fmt.Printf("\n-- %s --\n%s", strings.TrimPrefix(path, r.module), source)
	}
}

type record struct {
	module   string
	packages map[string]*types.Package
	files    map[string]*file
}

type file struct {
	imports      map[string]bool
	declarations map[string]string // by name
}

func (f *file) source(name string) ([]byte, error) {
	text := "package " + name + "\n"
	for _, path := range slices.Sorted(maps.Keys(f.imports)) {
		text += fmt.Sprintf("import %q\n", path)
	}
	for _, name := range slices.Sorted(maps.Keys(f.declarations)) {
		text += f.declarations[name] + "\n"
	}
	return format.Source([]byte(text))
}

// A reference is a name from any package, as qualify marks it.
var reference = regexp.MustCompile(`«(.*?)»\.(\w+)`)

func (r record) qualify(p *types.Package) string {
	r.packages[p.Path()] = p
	return "«" + p.Path() + "»"
}

// add declares an object, and each of the module's types that it mentions, exported or not.
func (r record) add(object types.Object) {
	home := object.Pkg().Path()
	if r.files[home] == nil {
		r.packages[home], r.files[home] = object.Pkg(), &file{map[string]bool{}, map[string]string{}}
	}
	f := r.files[home]
	if _, declared := f.declarations[object.Name()]; declared {
		return
	}
	f.declarations[object.Name()] = ""
	f.declarations[object.Name()] = reference.ReplaceAllStringFunc(r.declare(object), func(marked string) string {
		parts := reference.FindStringSubmatch(marked)
		p, name := r.packages[parts[1]], parts[2]
		if strings.HasPrefix(p.Path(), r.module) {
			r.add(p.Scope().Lookup(name))
		}
		if p.Path() == home {
			return name
		}
		f.imports[p.Path()] = true
		return p.Name() + "." + name
	})
}

func (r record) declare(object types.Object) string {
	text := types.ObjectString(object, r.qualify)
	switch object := object.(type) {
	case *types.Const:
		value := object.Val().ExactString()
		if object.Val().Kind() == constant.Float {
			nearest, exact := constant.Float64Val(object.Val()) // the exact string may be a fraction
			if value = strconv.FormatFloat(nearest, 'e', -1, 64); exact {
				value = strconv.FormatFloat(nearest, 'x', -1, 64)
			}
		}
		text, _, _ = strings.Cut(text, " untyped ")
		return text + " = " + value
	case *types.TypeName:
		if named, ok := object.Type().(*types.Named); ok {
			head := strings.TrimSuffix(text, types.TypeString(named.Underlying(), r.qualify))
			return head + r.underlying(named.Underlying()) + r.methods(named)
		}
	}
	return text
}

// underlying gives each field and method a line. Of hidden fields it keeps only what a user can tell.
func (r record) underlying(t types.Type) string {
	var lines []string
	switch t := t.(type) {
	case *types.Struct:
		hidden := ""
		for i := range t.NumFields() {
			field := t.Field(i)
			line := types.TypeString(field.Type(), r.qualify)
			switch {
			case field.Embedded():
			case field.Exported():
				line = field.Name() + " " + line
			case types.Comparable(t):
				hidden = "_ struct{}"
				continue
			default:
				hidden = "_ func() // not comparable"
				continue
			}
			if t.Tag(i) != "" {
				line += " `" + t.Tag(i) + "`"
			}
			lines = append(lines, line)
		}
		return block("struct", append(lines, hidden))
	case *types.Interface:
		for embedded := range t.EmbeddedTypes() {
			lines = append(lines, types.TypeString(embedded, r.qualify))
		}
		for method := range t.ExplicitMethods() {
			lines = append(lines, r.method(method))
		}
		return block("interface", lines)
	}
	return types.TypeString(t, r.qualify)
}

func block(keyword string, lines []string) string {
	if body := strings.TrimSpace(strings.Join(lines, "\n")); body != "" {
		return keyword + " {\n" + body + "\n}"
	}
	return keyword + "{}"
}

func (r record) methods(t *types.Named) string {
	var lines []string
	for method := range t.Methods() {
		if method.Exported() {
			lines = append(lines, fmt.Sprintf("\nfunc (%s) %s", types.TypeString(method.Signature().Recv().Type(), r.qualify), r.method(method)))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func (r record) method(f *types.Func) string {
	return f.Name() + strings.TrimPrefix(types.TypeString(f.Type(), r.qualify), "func")
}
