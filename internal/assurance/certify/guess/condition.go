package guess

import (
	"regexp"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/rules/condition"
)

// A test is allow or approve.
type test struct {
	whole     *condition.Expr // nil if it was not given
	otherwise bool
	parts     []*condition.Expr // each of which must hold
}

func newTest(text string, whole *condition.Expr, otherwise bool) test {
	t := test{whole: whole, otherwise: otherwise}
	if whole == nil {
		return t
	}
	for _, part := range conjuncts(text) {
		e, err := condition.Compile(part, condition.Boolean, condition.Scope{Before: true})
		if err != nil {
			return test{whole: whole, parts: []*condition.Expr{whole}}
		}
		t.parts = append(t.parts, e)
	}
	return t
}

// gives is false both ways where a condition cannot be evaluated.
func gives(e *condition.Expr, c Call, want bool) bool {
	holds, err := e.Bool(c)
	return err == nil && holds == want
}

func (t test) gives(c Call, want bool) bool {
	if t.whole == nil {
		return t.otherwise == want
	}
	return gives(t.whole, c, want)
}

// count returns how many parts hold.
func (t test) count(c Call) (n int) {
	for _, part := range t.parts {
		if gives(part, c, true) {
			n++
		}
	}
	return n
}

func (t test) varies() bool { return t.whole != nil && len(reads(t.whole)) > 0 }

// reads returns the paths on which e depends, each from its variable.
func reads(e *condition.Expr) (paths [][]string) {
	for _, variable := range []string{"args", "before", "actor"} {
		for _, path := range e.Reads(variable) {
			paths = append(paths, append([]string{variable}, path...))
		}
	}
	return paths
}

// tokens finds an expression's strings, names, numbers, brackets and the operators that bind no tighter than &&.
var tokens = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[rR]"[^"]*"|[rR]'[^']*'|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[A-Za-z_]\w*|\d+(?:\.\d+)?|&&|\|\||\.\?|[?()\[\]{}]`)
})

// conjuncts splits a && b && c, through any brackets around the whole of one.
func conjuncts(text string) (parts []string) {
	text = strings.TrimSpace(text)
	depth, from, firstClosed := 0, 0, 0
	for _, at := range tokens().FindAllStringIndex(text, -1) {
		switch token := text[at[0]:at[1]]; {
		case token == "(" || token == "[" || token == "{":
			depth++
		case token == ")" || token == "]" || token == "}":
			depth--
			if depth == 0 && firstClosed == 0 {
				firstClosed = at[1]
			}
		case depth > 0:
		case token == "||" || token == "?":
			return []string{text}
		case token == "&&":
			parts, from = append(parts, conjuncts(text[from:at[0]])...), at[1]
		}
	}
	if from > 0 {
		return append(parts, conjuncts(text[from:])...)
	} else if strings.HasPrefix(text, "(") && firstClosed == len(text) {
		return conjuncts(text[1 : len(text)-1])
	}
	return []string{text}
}
