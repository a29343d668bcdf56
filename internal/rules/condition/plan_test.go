package condition

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
)

// forms lists, by the letter of a type, ways to write a value of it. A capital
// after $ stands for a value: Boolean, Number, String, List, Map, Optional or Any.
var forms = map[byte][]string{
	'B': {"true", "false", "args.none", "($B && $B)", "($B || $B)", "!$B", "($A == $A)", "($N < $N)", "($S >= $S)", "($A in $L)", "($S in $M)",
		`($S in ["a", "b"])`, "($N in [1, 2.0])", "$S.contains($S)", "$S.matches($S)", `matches($S, "^a|b$")`, "has($M.a)", "$O.hasValue()",
		"$L.all(x, $B && x != $A)", "$L.exists(x, x == $A)", "$M.exists_one(x, x == $S)", "$S.startsWith($S)"},
	'N': {"1", "args.n", "2.5", "($N + $N)", "($N / $N)", "size($L)", "size($S)", "$S.indexOf($S)", "int($N)", `int("2")`, "($B ? $N : $N)"},
	'S': {`"a"`, "args.s", `"("`, "($S + $S)", "$S.replace($S, $S)", "$S.upperAscii()", "$S.substring(1)", "$L.join($S)", `"%s".format([$L])`,
		"string($N)", "strings.quote($S)"},
	'L': {"args.l", "[]", `["a", 1]`, "[$A, $A]", "[?$O]", "($L + $L)", "($L + [$A])", "$L.map(x, [x, $A])", "$L.filter(x, x != $A)",
		"$L.map(x, $B, x)", "$S.split($S)", "[$O, $O].unwrapOpt()"},
	'M': {"args.m", "{}", `{"a": 1}`, "{$S: $A}", `{?"a": $O}`},
	'O': {"args.?s", "optional.none()", "args.?none.a", "$M[?$S]", "$L[?$N]", "$L.first()", "$O.or($O)", "$O.optMap(x, [x])",
		"$O.optFlatMap(x, optional.of(x))", "[$O].map(o, o.optMap(x, x))[0]", "optional.ofNonZeroValue($A)"},
	'A': {"null", "args.l[0]", "args.m.a", "dyn($B)", "dyn($N)", "dyn($S)", "dyn($L)", "dyn($M)", "dyn($M[$S])", "dyn($L[$N])", "dyn($O.orValue($A))"},
}

var placeholder = regexp.MustCompile(`\$[A-Z]`)

func randomExpression(random *rand.Rand, kind byte, depth int) string {
	choices := forms[kind]
	if depth == 0 {
		choices = choices[:3]
	}
	return placeholder.ReplaceAllStringFunc(choices[random.IntN(len(choices))], func(name string) string {
		return randomExpression(random, name[1], depth-1)
	})
}

// Paying for the work must not change what an expression gives.
func TestPlanKeepsTheLibrarysResults(t *testing.T) {
	env, err := environment()
	if err != nil {
		t.Fatal(err)
	}
	vars := Vars{"args": parse(t, `{"n":0,"s":"ab","l":["a","b"],"m":{"a":[1],"ab":"b"}}`)}
	random := rand.New(rand.NewPCG(1, 2))
	values := 0
	for range 1500 {
		text := "dyn(" + randomExpression(random, "BBNSLMOA"[random.IntN(8)], 3) + ")"
		tree, issues := env.Parse(text)
		if issues.Err() != nil {
			t.Fatal(issues)
		}
		mixNumbers(tree.NativeRep().Expr())
		tree, issues = env.Check(tree)
		if issues.Err() != nil {
			continue
		}
		plain, err := env.Program(tree, cel.EvalOptions(cel.OptOptimize))
		if err != nil {
			continue
		}
		want, _, wantErr := plain.Eval(vars)
		e, err := Compile(text, Boolean, Scope{})
		if err != nil {
			if !strings.Contains(err.Error(), "invalid matches argument") {
				t.Errorf("%s: %v", text, err)
			}
			continue
		}
		got, err := e.eval(new(meter), vars)
		if (err == nil) != (wantErr == nil) || err == nil && types.Equal(got, want) != types.True {
			t.Errorf("%s: %v, %v; the library gives %v, %v", text, got, err, want, wantErr)
		} else if err == nil {
			values++
		}
	}
	if values < 700 {
		t.Errorf("only %d expressions had a value", values)
	}
}

func TestPatternsMatchAsInPackageRegexp(t *testing.T) {
	texts := []string{"", "a", "ab", "b\na", "B", "|", strings.Repeat("ab", 200), strings.Repeat("é", 200) + "\xff"}
	for _, source := range []string{"", "^a", "^a|b$", "|x", "(?i)b", "(?m)^a", `\Q|`, `^(ab)+$`, `\bb`, `^.{0,100}$`, `[^\x00-\x{10FFFF}]`} {
		p, err := compilePattern(new(meter), source)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range texts {
			if got := p.matches(new(meter), text); got != regexp.MustCompile(source).MatchString(text) {
				t.Errorf("%q on %.20q gave %v", source, text, got)
			}
		}
	}
}
