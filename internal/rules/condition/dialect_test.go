package condition

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

func TestDialects(t *testing.T) {
	const four, nineteen = `"$schema":"http://json-schema.org/draft-04/schema#",`, `"$schema":"https://json-schema.org/draft/2019-09/schema",`
	for _, c := range []struct{ schema, fits, misfits string }{
		{four + `"minimum":1,"exclusiveMinimum":true,"maximum":3,"exclusiveMaximum":false`, `2 3`, `1 4`},
		{`"exclusiveMaximum":true,"maximum":3`, `2.5`, `3`},
		{`"type":"string","nullable":true`, `"a" null`, `1`},
		{`"type":"string","nullable":false`, `"a"`, `null`},
		{`"nullable":true,"enum":["a"]`, `"a"`, `null`},
		{`"nullable":true,"allOf":[{"$ref":"#/components/schemas/default"}],"components":{"schemas":{"default":{"type":"integer"}}}`, `1 null`, `"a"`},
		{`"type":"STRING"`, `"a"`, `1`},
		{`"properties":{"a":{"required":true},"b":{"required":false}}`, `{"a":1}`, `{"b":1}`},
		{`"items":[{"type":"integer"}],"additionalItems":false`, `[1]`, `["a"] [1,2]`},
		{nineteen + `"items":[{"type":"integer"}],"dependentRequired":{"a":["b"]}`, `[1,"a"] {"a":1,"b":1}`, `["a"] {"a":1}`},
		{`"dependencies":{"a":["b"]}`, `{"a":1,"b":1}`, `{"a":1}`},
		{four + `"id":"http://x.test/s","items":{"$ref":"#n"},"definitions":{"n":{"id":"#n","type":"integer"}}`, `[1]`, `["a"]`},
		{`"items":{"$ref":"#n"},"$defs":{"n":{"$anchor":"n","type":"integer"}}`, `[1]`, `["a"]`},
		{`"$id":"https://x.test/a","$ref":"b","$defs":{"n":false,"b":{"$id":"b","items":{"$ref":"#/$defs/n"},"$defs":{"n":{"type":"integer"}}}}`, `[1]`, `["a"]`},
		{nineteen + `"$recursiveAnchor":true,"type":"array","items":{"$recursiveRef":"#"}`, `[[[]]]`, `[[1]]`},
		{`"$dynamicAnchor":"n","maxItems":1,"$ref":"t","$defs":{"t":{"$id":"t","$dynamicAnchor":"n","items":{"$dynamicRef":"#n"}}}`, `[[1]]`, `[[1,2]]`},
		{`"multipleOf":0.01`, `19.99 0.07 5`, `0.005`},
		{`"multipleOf":2`, `9007199254740994 18446744073709551614`, `9007199254740993 18446744073709551615`},
		{`"type":"integer","maximum":9223372036854775807,"minimum":9007199254740993`, `9223372036854775807 9007199254740993`, `9223372036854775808 9007199254740992`},
		{`"enum":[18446744073709551615]`, `18446744073709551615`, `18446744073709551614`},
	} {
		s, err := ParseSchema([]byte("{" + c.schema + "}"))
		if err != nil {
			t.Errorf("%s: %v", c.schema, err)
			continue
		}
		for want, values := range map[bool]string{true: c.fits, false: c.misfits} {
			for text := range strings.FieldsSeq(values) {
				if value, err := canon.Parse([]byte(text)); err != nil || meets(s, value) != want {
					t.Errorf("%s on %s: want %v; %v", c.schema, text, want, err)
				}
			}
		}
	}
}

func TestSchemasThatCannotBeUsedSayWhy(t *testing.T) {
	for schema, want := range map[string]string{
		`{"$ref":"https://x.test/other"}`:           "does not point into this schema",
		`{"pattern":"(a)\\1"}`:                      "back-reference",
		`{"pattern":"(?=a"}`:                        "missing closing )",
		`{"pattern":"((a{9999}){9999}){9999}"}`:     "the limit is",
		`{"pattern":"a{1,99999999999999999999}"}`:   "a pattern in the schema",
		`{"$recursiveRef":"#"}`:                     "refers to itself",
		`{"$ref":"#/x","x":{"$ref":"#/x"}}`:         "refers to itself",
		`{"$ref":"#/title","title":"not a schema"}`: "must be an object",
	} {
		if _, err := ParseSchema([]byte(schema)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v, want %q", schema, err, want)
		}
	}
}

func TestPatternsOfECMAScript(t *testing.T) {
	for _, c := range []struct{ pattern, fits, misfits string }{
		{`^(?!-)[a-z.-]+$`, `db.test a-`, `-a A`},
		{`^(?=.{1,9}\.?$)[a-z](?:[a-z-]{0,61}[a-z])?(?:\.[a-z]+)*\.?$`, `db.test abcdefghi.`, `abcdefghij a-`},
		{`^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+D)?(T(?=\d)(\d+H)?)?)$`, `P2W P1YT3H`, `P PT P1Y2W`},
		{`^(?=.*\d)(?=.*[A-Z]).{4,}$`, `aB3d`, `aBcd a3cd B3`},
		{`(?<=\$)\d+(?<!0)\b`, `x$12`, `12 $10`},
		{`^(?:(?!ab(?!c)).)*$`, `abc xyz`, `xab abcab`},
		{`^(?<year>\d{2}){2}\u002d\u{e9}{2}\ud83d\ude00$`, `2020-éé😀`, `2020-é😀`},
		{`^é{2,2000}$`, "éé " + strings.Repeat("é", 2000), "é " + strings.Repeat("é", 2001)},
		{`^(?:[ab]{40}){30}\x41{2}$`, strings.Repeat("a", 1200) + "AA", strings.Repeat("a", 1199) + "AA"},
		{`^[^][\s-x][\S]\p{Script=Greek}\cI?[]?$`, "a\u00a0bλ a-bλ", "abbλ a-\u00a0λ"},
		{`^[[:alpha:]]+\Z`, `ab`, `a1`},
	} {
		p, err := compileSchemaPattern(new(meter), c.pattern)
		if err != nil {
			t.Errorf("%s: %v", c.pattern, err)
			continue
		}
		for want, texts := range map[bool]string{true: c.fits, false: c.misfits} {
			for text := range strings.SplitSeq(texts, " ") {
				if p.matches(new(meter), text) != want {
					t.Errorf("%s on %.40q: want %v", c.pattern, text, want)
				}
			}
		}
	}
}

// A look-ahead or a look-behind that is a whole pattern matches wherever its inside does.
func TestLookAroundsAgreeWithPackageRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pick := func(n int, from ...string) (text string) {
		for range n {
			text += from[random.IntN(len(from))]
		}
		return text
	}
	for range 500 {
		inside := pick(4, "a", "b*", "(a|é)+", "[^a]{2}", "^", "$", `\b`, "|", ".?", "(ab?){1,2}")
		theirs := regexp.MustCompile(inside)
		ours, err := compileSchemaPattern(new(meter), pick(1, "(?=", "(?<=")+inside+")")
		if err != nil {
			t.Fatalf("%s: %v", inside, err)
		}
		for n := range 8 {
			if text := pick(n, "a", "b", "é", " "); ours.matches(new(meter), text) != theirs.MatchString(text) {
				t.Fatalf("%s on %q", inside, text)
			}
		}
	}
}

func TestLookAheadIsBounded(t *testing.T) {
	long := object{"a": strings.Repeat("a", 50_000) + "!"}
	for pattern, stopped := range map[string]bool{`^(?=(a+)+$)`: false, `(?=a*b)`: true} {
		s, err := ParseSchema([]byte(`{"properties":{"a":{"pattern":"` + pattern + `"}}}`))
		if err != nil {
			t.Fatal(err)
		}
		if err := s.Validate(long); err == nil || errors.Is(err, ErrLimit) != stopped {
			t.Errorf("%s: %v", pattern, err)
		}
	}
}

func TestConditionsTellLongIdentifiersApart(t *testing.T) {
	for _, c := range []struct{ literal, same, other string }{
		{"9007199254740993", "9007199254740993", "9007199254740992"},
		{"-9223372036854775808", "-9223372036854775808", "-9223372036854775807"},
		{"18446744073709551615u", "18446744073709551615", "18446744073709551614"},
	} {
		equal, err := Compile("args.id == "+c.literal+" && args.id in ["+c.literal+"] && string(args.id) == '"+c.same+"'", Boolean, Scope{})
		passOn, otherErr := Compile(`{"id": args.id}`, Object, Scope{})
		if err := errors.Join(err, otherErr); err != nil {
			t.Fatal(err)
		}
		for _, id := range []string{c.same, c.other} {
			args, _ := canon.Parse([]byte(`{"id":` + id + `}`))
			holds, err := equal.Bool(Vars{"args": args})
			passed, otherErr := passOn.Value(Vars{"args": args})
			if err != nil || otherErr != nil || holds != (id == c.same) || string(canon.Encode(passed)) != `{"id":`+id+`}` {
				t.Errorf("%s: %v, %v, %v, %v", id, holds, passed, err, otherErr)
			}
		}
	}
}
