// Package glob matches node names against the patterns of pins.
package glob

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/samber/lo"
)

// Filter returns the names that match pattern, in which * is any text, slashes included, and ? any one character.
// Matching none is an error, since that is most likely a typing mistake.
func Filter(pattern string, names []string) ([]string, error) {
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	expression, err := regexp.Compile("(?s)^" + wildcards.Replace(regexp.QuoteMeta(pattern)) + "$")
	if err != nil {
		return nil, fmt.Errorf("%q: %w", pattern, err)
	}
	matches := lo.Filter(names, func(name string, _ int) bool { return expression.MatchString(name) })
	if len(matches) == 0 && len(names) > 0 {
		return nil, fmt.Errorf("%q matches no node; they have names such as %q", pattern, names[len(names)/2])
	}
	return matches, nil
}
