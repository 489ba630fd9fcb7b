package placement

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/berth/berth/costmodel"
)

// A cursor walks JSON that encoding/json has found well formed. That package alone would match fields in any letter
// case, let a repeated field win silently, and not say in which node a fault is.
// After the first fault every method does nothing.
type cursor struct {
	text []byte
	at   int
	path []segment
	err  error
}

// A segment leads to a field or, without a key, to an element.
type segment struct {
	key   []byte
	index int
}

func newCursor(r io.Reader) (*cursor, error) {
	text, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	c := &cursor{text: text}
	if !json.Valid(text) {
		err := json.Unmarshal(text, &struct{}{})
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			c.at = max(0, int(syntax.Offset)-1)
		}
		c.fail(fmt.Errorf("not JSON: %w", err))
	}
	return c, nil
}

func (c *cursor) fail(err error) {
	if c.err != nil {
		return
	}
	var place strings.Builder
	for _, s := range c.path {
		if s.key == nil {
			fmt.Fprintf(&place, "[%d]", s.index)
		} else {
			fmt.Fprintf(&place, ".%s", s.key)
		}
	}
	line := "line " + strconv.Itoa(1+bytes.Count(c.text[:c.at], []byte("\n")))
	if place.Len() > 0 {
		line += ", " + strings.TrimPrefix(place.String(), ".")
	}
	c.err = fmt.Errorf("%s: %w", line, err)
}

// peek moves to the next token and returns its first byte.
func (c *cursor) peek() byte {
	for {
		switch b := c.text[c.at]; b {
		case ' ', '\t', '\r', '\n', ',', ':':
			c.at++
		default:
			return b
		}
	}
}

// word takes a number, true, false or null.
func (c *cursor) word() []byte {
	start := c.at
	for c.at < len(c.text) && c.text[c.at] > ' ' && c.text[c.at] != ',' && c.text[c.at] != ']' && c.text[c.at] != '}' {
		c.at++
	}
	return c.text[start:c.at]
}

// expect reports whether the next value starts with one of the given bytes. A null counts as absent.
func (c *cursor) expect(starts, what string) bool {
	switch {
	case c.err != nil:
	case strings.IndexByte(starts, c.peek()) >= 0:
		return true
	case c.null():
		c.word()
	default:
		c.fail(fmt.Errorf("expected %s", what))
	}
	return false
}

// object calls field for each key. It takes the value, or reports that the key is unknown.
func (c *cursor) object(field func(key []byte) bool, required ...string) {
	if !c.expect("{", "an object") {
		return
	}
	var buffer [8][]byte
	seen, missing := buffer[:0], 1<<len(required)-1
	for c.at++; c.err == nil && c.peek() != '}'; {
		key := c.quoted()
		if slices.ContainsFunc(seen, func(other []byte) bool { return bytes.Equal(key, other) }) {
			c.fail(fmt.Errorf("duplicate field %q", key))
		}
		if seen = append(seen, key); len(seen) > mostFields {
			c.fail(fmt.Errorf("more than %d fields", mostFields))
		}
		if i := slices.Index(required, string(key)); i >= 0 && !c.null() {
			missing &^= 1 << i
		}
		c.path = append(c.path, segment{key: key})
		known := field(key)
		if c.path = c.path[:len(c.path)-1]; !known {
			c.fail(fmt.Errorf("unknown field %q", key))
		}
	}
	if missing != 0 {
		c.fail(fmt.Errorf("missing field %q", required[bits.TrailingZeros(uint(missing))]))
	}
	c.at++
}

// null reports whether the next value is null.
func (c *cursor) null() bool { return c.err == nil && c.peek() == 'n' }

// mostFields keeps the search for repeated keys short. Objects of the formats have about ten.
const mostFields = 4096

// list reads each element of an array.
func list[T string | Device | costmodel.Link | Value | Node | Region](c *cursor, element func(*cursor) T) []T {
	if !c.expect("[", "a list") {
		return nil
	}
	var elements []T
	c.path = append(c.path, segment{})
	for c.at++; c.err == nil && c.peek() != ']'; {
		c.path[len(c.path)-1].index = len(elements)
		elements = append(elements, element(c))
	}
	c.path = c.path[:len(c.path)-1]
	c.at++
	return elements
}

// byName reads an object whose keys are names. It is nil if empty.
func byName[T string | []string | Candidate | Exclusion](c *cursor, read func(*cursor) T) (entries map[string]T) {
	if !c.expect("{", "an object") {
		return nil
	}
	for c.at++; c.err == nil && c.peek() != '}'; {
		key := c.quoted()
		if _, seen := entries[string(key)]; seen {
			c.fail(fmt.Errorf("duplicate field %q", key))
		}
		c.path = append(c.path, segment{key: key})
		if absent, entry := c.null(), read(c); !absent {
			setEntry(&entries, string(key), entry)
		}
		c.path = c.path[:len(c.path)-1]
	}
	c.at++
	return entries
}

// optional reads a value that may be null.
func optional[T int64 | Candidate](c *cursor, read func(*cursor) T) *T {
	if absent, value := c.null(), read(c); !absent {
		return &value
	}
	return nil
}

// skip passes over a value of any kind.
func (c *cursor) skip() {
	for depth := 0; c.err == nil; {
		switch c.peek() {
		case '{', '[':
			depth, c.at = depth+1, c.at+1
		case '}', ']':
			depth, c.at = depth-1, c.at+1
		case '"':
			c.quoted()
		default:
			c.word()
		}
		if depth == 0 {
			return
		}
	}
}

// quoted takes a string, which may share memory with the text.
func (c *cursor) quoted() []byte {
	start, escaped := c.at, false
	for c.at++; c.text[c.at] != '"'; c.at++ {
		if c.text[c.at] == '\\' {
			escaped = true
			c.at++
		}
	}
	c.at++
	plain := c.text[start+1 : c.at-1]
	if !utf8.Valid(plain) {
		c.fail(errors.New("the text is not UTF-8"))
	}
	if !escaped {
		return plain
	}
	var unescaped string
	if err := json.Unmarshal(c.text[start:c.at], &unescaped); err != nil {
		c.fail(err)
	}
	return []byte(unescaped)
}

func (c *cursor) string() string {
	if !c.expect(`"`, "a string") {
		return ""
	}
	return string(c.quoted())
}

func (c *cursor) bool() bool { return c.expect("tf", "true or false") && c.word()[0] == 't' }

// count takes a whole number that is not negative, however it is spelled: 12000, 12000.0 or 1.2e4.
func (c *cursor) count() int64 {
	if !c.expect("-0123456789", "a number") {
		return 0
	}
	word := c.word()
	if n, err := strconv.ParseInt(string(word), 10, 64); err == nil && n >= 0 {
		return n
	}
	number, _, err := big.ParseFloat(string(word[:min(len(word), 100)]), 10, 512, big.ToNearestEven)
	switch {
	case len(word) > 100:
		c.fail(fmt.Errorf("a number of %d digits: %w", len(word), costmodel.ErrOverflow))
	case err == nil && number.Sign() < 0:
		c.fail(fmt.Errorf("%s: %w", word, costmodel.ErrNegative))
	case err != nil || number.IsInf() || number.MantExp(nil) > 63:
		c.fail(fmt.Errorf("%s does not fit in 63 bits: %w", word, costmodel.ErrOverflow))
	case !number.IsInt():
		c.fail(fmt.Errorf("%s is not a whole number", word))
	default:
		n, _ := number.Int64()
		return n
	}
	return 0
}
