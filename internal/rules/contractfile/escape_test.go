package contractfile

import (
	"strings"
	"testing"
)

func TestAnEscapeStandsForACharacter(t *testing.T) {
	for _, escape := range []string{`\ufffd`, `\U0000FFFD`, `\udc00`} {
		if root, err := parseYAML(`{name: "a:b` + escape + `"}` + "\n"); err == nil || !strings.Contains(err.Error(), "escape") {
			t.Errorf("%s was read as %+v, %v", escape, root, err)
		}
	}
	if _, err := parseYAML(`{name: "a:b\u00e9\x3a:c"}` + "\n"); err != nil {
		t.Error(err)
	}
}

func TestATabInAValueIsKept(t *testing.T) {
	c := mustLoadText(t, v1+"env:\n  set:\n    A: a\tb\n    B: \"a\tb\"")
	equal(t, c.Env.Set, map[string]string{"A": "a\tb", "B": "a\tb"})
}
