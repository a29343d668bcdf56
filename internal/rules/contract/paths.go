package contract

import (
	"path/filepath"
	"strings"
)

// ListedPath identifies an entry of one of a contract's lists of paths.
type ListedPath struct{ List, Value string }

// AddSpelling records a form in which a path of a list is shown and digested.
func (c *Contract) AddSpelling(list, value, spelling string) {
	if c.PathSpellings == nil {
		c.PathSpellings = map[ListedPath][]string{}
	}
	c.PathSpellings[ListedPath{list, value}] = AddNew(c.PathSpellings[ListedPath{list, value}], spelling)
}

// EscapeGlob returns the glob that matches s alone.
func EscapeGlob(s string) string {
	var b []byte
	for i := range len(s) {
		if strings.IndexByte(`*?[]{}\`, s[i]) >= 0 {
			b = append(b, '\\')
		}
		b = append(b, s[i])
	}
	return string(b)
}

// Within reports whether path is dir or lies under it, by their text alone.
func Within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
