package condition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

const order = `{"$schema":"http://json-schema.org/draft-07/schema#","additionalProperties":true,
"allOf":[{"properties":{"id":{"enum":["a"]}}}],
"properties":{"n":{"type":"number","maximum":9},"lines":{"items":{"$ref":"#/definitions/line"}},"meta":{"type":"object"},
 "open":{"properties":{"a":{"type":"integer"}},"additionalProperties":true},"pay":{"oneOf":[{"properties":{"card":{}},"required":["card"]},{"type":"null"}]}},
"definitions":{"line":{"properties":{"price":{"type":"integer"},"part":{"$ref":"#/definitions/line"}},"required":["price"]}}}`

func parse(t *testing.T, text string) any {
	t.Helper()
	v, err := canon.ParseLoose([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestValidate(t *testing.T) {
	s, err := ParseSchema([]byte(order))
	if err != nil {
		t.Fatal(err)
	}
	for value, want := range map[string]string{
		`{"id":"a","n":2.5,"lines":[{"price":1,"part":{"price":2}}],"meta":{"x":1},"open":{"b":1},"pay":{"card":1}}`: "<nil>",
		`{"ids":"hush"}`:                   `"ids" is not declared; did you mean "id"?`,
		`{"id":"hush"}`:                    `id does not meet the schema's "enum"`,
		`{"n":"hush, want hush"}`:          `n must have the type "number"`,
		`{"n":77}`:                         `n does not meet the schema's "maximum"`,
		`{"lines":[{}]}`:                   `line lacks "price"`,
		`{"lines":[{"part":{"x":1}}]}`:     `"lines.*.part.x" is not declared`,
		`{"open":{"A":"hush"}}`:            `"open.A" is not declared`,
		`{"pay":{"card":1,"iban":"hush"}}`: `"pay.iban" is not declared`,
	} {
		if got := fmt.Sprint(s.Validate(parse(t, value))); !strings.Contains(got, want) || strings.Contains(got, "hush") || strings.Contains(got, "77") {
			t.Errorf("%s: %s, want %s", value, got, want)
		}
	}
	s.Open = true
	if s.Validate(parse(t, `{"ids":1}`)) != nil {
		t.Error("an open schema refused another argument")
	}
	for _, bad := range []string{`{"$ref":"#"}`, `{"properties":{"a":{"not":{"$ref":"#/properties/a"}}}}`, `{"$ref":"https://a.test/s"}`, `[]`} {
		if _, err := ParseSchema([]byte(bad)); err == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}

func TestExpressions(t *testing.T) {
	s, err := ParseSchema([]byte(order))
	if err != nil {
		t.Fatal(err)
	}
	vars := Vars{"args": parse(t, `{"id":"hush","n":2.5,"lines":[{"price":2}],"meta":{}}`),
		"before": parse(t, `{"none":null,"big":18446744073709551615,"many":[`+strings.Repeat("1,", 2000)+`1]}`)}
	for text, want := range map[string]string{
		`args.n > 2 && args.n * 2 == 5 && 1 - args.n < 0 && 7 / 2 == 3`:               "true",
		`args.lines.map(l, l.price + 1) == [3] && before.none == null`:                "true",
		`args.?pay.orValue(1) == 1 && !has(args.open) && before.big != 1`:             "true",
		`(args.id + "x").upperAscii() == "HUSHX" && before.many.all(x, x > 0)`:        "true",
		`args.lines.all(l, l.prize > 0)`:                                              `"args.lines.*.prize" is not declared; did you mean "price"?`,
		`args.lines.exists_one(l, l.price == 2) && args.lines.filter(l, false) == []`: "true",
		`args["ids"] == 1`:                  `did you mean "id"?`,
		`args.?ids.hasValue()`:              `did you mean "id"?`,
		`actor.tenent == ""`:                `did you mean "tenant"?`,
		`after.x`:                           "only in expect",
		`"yes"`:                             "must give true or false",
		`args.id`:                           "it gave string, not true or false",
		`before.a.b > 1`:                    "before.a is missing",
		`args.meta[args.id] == 1`:           "a key is missing",
		`args.id > 1`:                       "not of the type",
		`args.n / 0 > 1`:                    "overflows",
		`timestamp(args.id) > timestamp(0)`: "an operation failed",
		`before.many.all(x, before.many.all(y, x == y))`: "too many steps",
	} {
		e, err := Compile(text, Boolean, Scope{Args: s, Before: true})
		holds := false
		if err == nil {
			holds, err = e.Bool(vars)
		}
		if got := fmt.Sprint(holds, err); holds != (want == "true") || !strings.Contains(got, want) || strings.Contains(got, "hush") {
			t.Errorf("%s: %s, want %s", text, got, want)
		}
	}
}
