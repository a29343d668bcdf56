package condition

import (
	"errors"
	"regexp/syntax"
	"slices"
	"strconv"
	"unicode/utf8"
)

// A matcher looks for a pattern in a text, and pays for that.
type matcher interface {
	matches(m *meter, text string) bool
}

// compileSchemaPattern compiles a pattern of ECMA-262. Most need nothing that package regexp lacks.
func compileSchemaPattern(m *meter, text string) (matcher, error) {
	m.borrow(128 * length(text))
	r := &respelling{rest: text}
	if err := r.run(m); err != nil {
		return nil, err
	} else if len(r.marks) == 0 {
		p, err := compilePattern(m, string(r.out))
		if e, ok := errors.AsType[*syntax.Error](err); !ok || e.Code != syntax.ErrInvalidRepeatSize {
			return p, err
		}
	}
	r = &respelling{rest: text, markRepeats: true}
	if err := r.run(m); err != nil {
		return nil, err
	}
	payForParsing(m, string(r.out))
	tree, err := syntax.Parse(string(r.out), syntax.Perl)
	if err != nil {
		return nil, err
	}
	p := &lookingPattern{}
	if err := p.resolve(m, tree, r.marks); err != nil {
		return nil, err
	}
	p.program, err = compileTree(m, tree)
	return p, err
}

// A lookingPattern is a pattern with look-arounds or long repeats. It is matched without backtracking: every way
// through its program advances together, and each look-around is decided at most once for each position.
// Libraries that have look-arounds backtrack, and only a clock can stop them.
type lookingPattern struct {
	program *syntax.Prog // in which an empty group number n stands for looks[n-1]
	looks   []lookAround
}

type lookAround struct {
	mark
	program *syntax.Prog
}

// resolve replaces each marked group in tree by what it stands for.
func (p *lookingPattern) resolve(m *meter, tree *syntax.Regexp, marks []mark) error {
	for _, sub := range tree.Sub {
		if err := p.resolve(m, sub, marks); err != nil {
			return err
		}
	}
	if tree.Op != syntax.OpCapture {
		return nil
	}
	index, err := strconv.Atoi(tree.Name)
	if err != nil || index >= len(marks) {
		return errors.New("it has a group that cannot be read")
	}
	meant, inside := marks[index], tree.Sub[0]
	if !meant.look {
		*tree = syntax.Regexp{Op: syntax.OpRepeat, Min: meant.least, Max: meant.most, Sub: []*syntax.Regexp{inside}}
		return nil
	}
	program, err := compileTree(m, inside)
	p.looks = append(p.looks, lookAround{meant, program})
	*tree = syntax.Regexp{Op: syntax.OpCapture, Cap: len(p.looks), Sub: []*syntax.Regexp{{Op: syntax.OpEmptyMatch}}}
	return err
}

func (p *lookingPattern) matches(m *meter, text string) (found bool) {
	s := &search{meter: m, text: text, looks: p.looks, known: make([]map[int]bool, len(p.looks)), triedAt: map[*syntax.Prog][]int{}}
	m.spend(20 + count(p.looks))
	s.run(p.program, 0, p.program.StartCond()&syntax.EmptyBeginText == 0, func(int) bool {
		found = true
		return false
	})
	return found
}

// A search is one use of a lookingPattern.
type search struct {
	*meter
	text    string
	looks   []lookAround
	known   []map[int]bool         // for each look-around, whether its inside matches at a position
	held    int64                  // bytes in known
	triedAt map[*syntax.Prog][]int // for each instruction, the last round in which it ran
	round   int
}

func (s *search) note(look, at int, matched bool) {
	s.held += 32
	s.reach(s.held)
	s.spend(4)
	s.known[look][at] = matched
}

// holds decides a look-around at a position. One pass finds all the places where a look-behind matches.
func (s *search) holds(look, at int) bool {
	l := s.looks[look]
	if s.known[look] == nil {
		s.known[look] = map[int]bool{}
		if l.behind {
			s.run(l.program, 0, true, func(end int) bool {
				s.note(look, end, true)
				return true
			})
		}
	}
	matched, decided := s.known[look][at]
	if !decided && !l.behind {
		s.run(l.program, at, false, func(int) bool {
			matched = true
			return false
		})
		s.note(look, at, matched)
	}
	return matched != l.negative
}

// run reports where matches end, until more returns false. They start at from or, if anywhere is set, also after it.
func (s *search) run(program *syntax.Prog, from int, anywhere bool, more func(end int) bool) {
	if s.triedAt[program] == nil {
		s.spend(4 + count(program.Inst)/8)
		s.triedAt[program] = make([]int, len(program.Inst))
	}
	s.spend(4)
	triedAt := s.triedAt[program]
	var now, next []uint32
	for at := from; ; {
		if at == from || anywhere {
			now = append(now, uint32(program.Start))
		}
		s.round++
		round := s.round // a look-around begins others
		char, width := utf8.DecodeRuneInString(s.text[at:])
		for len(now) > 0 {
			pc := now[len(now)-1]
			now = now[:len(now)-1]
			if triedAt[pc] == round {
				continue
			}
			triedAt[pc] = round
			s.spend(1)
			switch inst := &program.Inst[pc]; inst.Op {
			case syntax.InstFail:
			case syntax.InstMatch:
				if !more(at) {
					return
				}
			case syntax.InstAlt, syntax.InstAltMatch:
				now = append(now, inst.Out, inst.Arg)
			case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
				if s.passes(inst, at) {
					now = append(now, inst.Out)
				}
			default:
				if inst.MatchRune(char) {
					next = append(next, inst.Out)
				}
			}
		}
		if width == 0 || !anywhere && len(next) == 0 {
			return
		}
		now, next, at = next, slices.Grow(now, len(next)), at+width
	}
}

// passes decides an instruction that takes no character.
func (s *search) passes(inst *syntax.Inst, at int) bool {
	switch {
	case inst.Op == syntax.InstCapture && inst.Arg%2 == 0:
		return s.holds(int(inst.Arg/2)-1, at)
	case inst.Op != syntax.InstEmptyWidth:
		return true
	}
	before, after := rune(-1), rune(-1)
	if at > 0 {
		before, _ = utf8.DecodeLastRuneInString(s.text[:at])
	}
	if at < len(s.text) {
		after, _ = utf8.DecodeRuneInString(s.text[at:])
	}
	return inst.MatchEmptyWidth(before, after)
}
