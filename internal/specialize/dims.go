package specialize

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strconv"
	"strings"

	"github.com/berth/berth/ir"
)

// sizeOf returns the size of d: fixed, bound by its name, or evaluated from the names in it.
func sizeOf(d ir.Dim, sizes map[string]int) (int, bool) {
	if d.Size >= 0 {
		return d.Size, true
	}
	if size, ok := sizes[d.Name]; ok {
		return size, true
	}
	size, ok := evaluate(parse(d.Name), sizes)
	return size, ok && size >= 0
}

// parse reads a dimension's name as an expression, or returns nil. Exporters write floor division as "//".
func parse(name string) ast.Expr {
	expr, err := parser.ParseExpr(strings.ReplaceAll(name, "//", "/"))
	if err != nil {
		return nil
	}
	return expr
}

func evaluate(expr ast.Expr, sizes map[string]int) (int, bool) {
	switch e := expr.(type) {
	case *ast.Ident:
		size, ok := sizes[e.Name]
		return size, ok
	case *ast.BasicLit:
		size, err := strconv.ParseInt(e.Value, 10, 32)
		return int(size), err == nil
	case *ast.ParenExpr:
		return evaluate(e.X, sizes)
	case *ast.CallExpr:
		if fn, ok := e.Fun.(*ast.Ident); ok && fn.Name == "floor" && len(e.Args) == 1 {
			return evaluate(e.Args[0], sizes)
		}
	case *ast.BinaryExpr:
		x, okX := evaluate(e.X, sizes)
		y, okY := evaluate(e.Y, sizes)
		if okX && okY {
			return apply(e.Op, x, y)
		}
	}
	return 0, false
}

func apply(operator token.Token, x, y int) (int, bool) {
	switch {
	case operator == token.ADD:
		return x + y, true
	case operator == token.SUB:
		return x - y, true
	case operator == token.MUL:
		return x * y, x == 0 || x*y/x == y
	case operator == token.QUO && x >= 0 && y > 0:
		return x / y, true
	}
	return 0, false
}

// variables returns the names in a dimension's name, if it is an expression that can be evaluated from them.
func variables(name string) []string {
	expr := parse(name)
	if _, plain := expr.(*ast.Ident); plain || expr == nil {
		return nil
	}
	var names []string
	trial := map[string]int{}
	for node := range ast.Preorder(expr) {
		if ident, ok := node.(*ast.Ident); ok && ident.Name != "floor" {
			names, trial[ident.Name] = append(names, ident.Name), 1<<10
		}
	}
	if _, ok := evaluate(expr, trial); !ok {
		return nil
	}
	return names
}
