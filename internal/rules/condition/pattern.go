package condition

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// A pattern is a regular expression whose matching can be paid for.
type pattern struct {
	regexp  *regexp.Regexp
	program *syntax.Prog
}

// compilePattern pays for each stage of compiling text before it starts.
func compilePattern(m *meter, text string) (*pattern, error) {
	payForParsing(m, text)
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := compileTree(m, tree)
	if err != nil {
		return nil, err
	}
	// The empty group changes no match. It keeps package regexp from preparing
	// a one-pass matcher, which takes cubic time for some patterns.
	compiled, err := regexp.Compile("()" + text)
	if err != nil {
		return nil, err
	}
	return &pattern{compiled, program}, nil
}

func compileTree(m *meter, tree *syntax.Regexp) (*syntax.Prog, error) {
	size := instructions(tree)
	m.keep(1024 + 256*size)
	m.spend(20 * size)
	return syntax.Compile(tree.Simplify())
}

var ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)

func payForParsing(m *meter, text string) {
	m.borrow(256 * length(text))
	m.spend(100 + 40*length(text))
	tables := int64(strings.Count(text, `\p`) + strings.Count(text, `\P`)) // each copies a Unicode table
	m.keep(tables * 16 << 10)
	m.spend(tables * 10_000)
	beyondLatin := strings.Contains(text, `\x{`) || utf8.RuneCountInString(text) < len(text)
	if beyondLatin && ignoresCase.MatchString(text) { // the parser folds each character of a range
		m.spend(150_000 * int64(strings.Count(text, "-")))
	}
}

// instructions bounds the size of tree's program, in which repeats are written out.
func instructions(tree *syntax.Regexp) int64 {
	size := int64(1)
	if tree.Op == syntax.OpLiteral {
		size = count(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += instructions(sub) + 1
	}
	if tree.Op == syntax.OpRepeat {
		size *= int64(max(tree.Min, tree.Max, 1))
	}
	return min(size, maxMemory) // which is too many already, and keeps the products small
}

// matches pays for looking for the pattern in text, and then does so.
func (p *pattern) matches(m *meter, text string) bool {
	const statesPerStep = 2
	// At worst, every instruction is tried at every character.
	if worst := count(p.program.Inst) * (length(text) + 1); worst <= 256 {
		m.spend(4 + worst/statesPerStep)
	} else {
		m.spend(4 + count(p.program.Inst)/8)
		p.trace(text, func(states int64) { m.spend(1 + states/statesPerStep) })
	}
	return p.regexp.MatchString(text)
}

// trace reports, for each position in text, how many instructions a matcher
// can try there. For most patterns that is a few, however large the program.
func (p *pattern) trace(text string, report func(states int64)) {
	code := p.program.Inst
	anchored := p.program.StartCond()&syntax.EmptyBeginText != 0
	triedAt := make([]int, len(code)) // the last position, plus one
	var now, next []uint32
	for at := 0; ; {
		if at == 0 || !anchored {
			now = append(now, uint32(p.program.Start))
		}
		char, width := utf8.DecodeRuneInString(text[at:])
		var states int64
		for len(now) > 0 {
			pc := now[len(now)-1]
			now = now[:len(now)-1]
			if triedAt[pc] == at+1 {
				continue
			}
			triedAt[pc] = at + 1
			states++
			switch inst := &code[pc]; inst.Op {
			case syntax.InstMatch, syntax.InstFail:
			case syntax.InstAlt, syntax.InstAltMatch:
				now = append(now, inst.Out, inst.Arg)
			case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
				now = append(now, inst.Out)
			default:
				if inst.MatchRune(char) {
					next = append(next, inst.Out)
				}
			}
		}
		report(states)
		if width == 0 || anchored && len(next) == 0 {
			return
		}
		now, next, at = next, now, at+width
	}
}
