package text

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/berth/berth/ir"
)

// bareDim matches the named dimensions that need no quotes, such as batch and 2*past + 1.
var bareDim = regexp.MustCompile(`^(\d+ ?[-+*/] ?)*[A-Za-z_]\w*( ?[-+*/] ?\w+)*$`)

func (p *parser) signature() (s ir.Signature) {
	at := p.atom("a datum type")
	p.check(at, s.DType.UnmarshalText([]byte(at.text)))
	if !p.at("[") {
		return s
	}
	var sizes ir.Shape
	p.list("[", "]", func() {
		if s.AnyRank {
			p.expected(`"]"`)
		}
		if s.AnyRank = s.Dims == nil && p.accept("..."); !s.AnyRank {
			dim := p.dim()
			s.Dims, sizes = append(s.Dims, dim), append(sizes, max(dim.Size, 0))
			p.check(at, sizes.Check())
		}
	})
	return s
}

func (p *parser) dim() ir.Dim {
	first := p.token
	switch {
	case p.accept("?"), p.accept("-1"):
		return ir.Named("")
	case first.kind == quoted:
		return ir.Named(p.take().text)
	}
	last := p.atom("a size or a name")
	for p.token.kind == word || p.at("*") {
		last = p.take()
	}
	text := p.source[first.start:last.end]
	if size, err := strconv.Atoi(text); err == nil && size >= 0 {
		return ir.Fixed(size)
	}
	if !bareDim.MatchString(text) {
		p.failAt(first, "%.60q is not a size, a name or a simple expression; any other name needs quotes", text)
	}
	return ir.Named(text)
}

func (p *parser) staticType() ir.Type {
	at := p.token
	s := p.signature()
	t, static := s.Static()
	if !static && (s.DType.Valid() || s.Dims != nil || s.AnyRank) {
		p.failAt(at, "%v is not a fixed type; only inputs and outputs can leave anything open", s)
	}
	return t
}

func formatSignature(s ir.Signature) string {
	if s.AnyRank {
		return s.String()
	}
	dims := make([]string, len(s.Dims))
	for i, dim := range s.Dims {
		if dims[i] = dim.String(); dim.Size < 0 && dim.Name != "" && !bareDim.MatchString(dim.Name) {
			dims[i] = strconv.Quote(dim.Name)
		}
	}
	return s.DType.String() + "[" + strings.Join(dims, ", ") + "]"
}

func formatType(t ir.Type) string { return formatSignature(t.Signature()) }
