package condition

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cordon-run/cordon/internal/base/longtest"
)

// In these, $S stands for a schema and $V for a value.
var (
	plainKeywords = []string{`"type":"integer"`, `"type":["string","array"]`, `"type":"object"`, `"type":"number"`, `"enum":[$V,$V,$V]`, `"const":$V`,
		`"minimum":1`, `"exclusiveMaximum":2`, `"maximum":1.5`, `"exclusiveMinimum":1`, `"multipleOf":2`, `"minLength":2`, `"maxLength":1`, `"pattern":"^a"`,
		`"minItems":1`, `"maxItems":1`, `"uniqueItems":true`, `"minProperties":2`, `"maxProperties":1`, `"required":["a"]`,
		`"dependentRequired":{"a":["b"]}`, `"minContains":2`, `"maxContains":1`, `"MAXITEMS":0`, `"format":"date"`}
	nestingKeywords = []string{`"allOf":[$S,$S]`, `"anyOf":[$S,$S]`, `"oneOf":[$S,$S,$S]`, `"not":$S`, `"if":$S,"then":$S,"else":$S`, `"items":$S`,
		`"prefixItems":[$S]`, `"additionalItems":$S`, `"contains":$S`, `"unevaluatedItems":$S`, `"properties":{"a":$S,"b":{"$ref":"#"}}`,
		`"patternProperties":{"^a":$S}`, `"additionalProperties":$S`, `"propertyNames":$S`, `"unevaluatedProperties":$S`,
		`"dependentSchemas":{"a":$S}`, `"dependencies":{"a":$S,"b":["ab"]}`, `"$ref":"#/definitions/d"`}
	valueForms = []string{`null`, `true`, `1`, `2`, `1.5`, `"a"`, `"ab"`, `"é"`, `[]`, `{}`,
		`[$V]`, `[$V,$V]`, `[$V,$V,$V]`, `{"a":$V}`, `{"b":$V}`, `{"a":$V,"b":$V}`, `{"ab":$V,"c":$V}`}
)

func fillIn(random *rand.Rand, form string, depth int) string {
	return placeholder.ReplaceAllStringFunc(form, func(name string) string {
		if name == "$V" {
			choices := valueForms
			if depth <= 0 {
				choices = choices[:10]
			}
			return fillIn(random, choices[random.IntN(len(choices))], depth-1)
		} else if random.IntN(8) == 0 {
			return fmt.Sprint(random.IntN(2) == 0)
		}
		return "{" + randomKeywords(random, depth-1) + "}"
	})
}

func randomKeywords(random *rand.Rand, depth int) string {
	chosen := []string{plainKeywords[random.IntN(len(plainKeywords))]}
	if depth > 0 {
		for _, i := range random.Perm(len(nestingKeywords))[:1+random.IntN(3)] {
			chosen = append(chosen, nestingKeywords[i])
		}
	}
	return fillIn(random, strings.Join(chosen, ","), depth)
}

// meets applies the schema's keywords alone, without the rule that fields must be declared.
func meets(s *Schema, value any) bool {
	return !(&validation{meter: new(meter), dialect: s.dialect}).check(s.rule, value, nil).found()
}

func TestValidationAgreesWithPackageJSONSchema(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	verdicts := map[bool]int{}
	for i := range 600 {
		draft := [...]string{`"$schema":"https://json-schema.org/draft/2020-12/schema",`, `"$schema":"http://json-schema.org/draft-07/schema#",`}[i%2]
		text := `{` + draft + `"definitions":{"d":` + fillIn(random, "$S", 0) + `},` + randomKeywords(random, 2) + `}`
		ours, err := ParseSchema([]byte(text))
		var parsed jsonschema.Schema
		if err := errors.Join(err, json.Unmarshal([]byte(text), &parsed)); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		theirs, err := parsed.Resolve(nil)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		for range 30 {
			value := parse(t, fillIn(random, "$V", 2))
			got, want := meets(ours, value), theirs.Validate(value)
			verdicts[got]++
			if got != (want == nil) {
				t.Fatalf("%s on %v gave %v; the library gives %v", text, value, got, want)
			}
		}
	}
	if verdicts[true] < 3000 || verdicts[false] < 3000 {
		t.Errorf("the verdicts are lopsided: %v", verdicts)
	}
}

func repeated(n int, form string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = strings.ReplaceAll(form, "$N", fmt.Sprint(i))
	}
	return strings.Join(parts, ",")
}

func TestValidationIsBounded(t *testing.T) {
	longtest.Mark(t)
	var deep any = int64(1)
	for range 60 {
		deep = []any{deep}
	}
	var splits []any // lists of strings that are all the same once joined
	for i := range 20_000 {
		var parts []any
		for bit := range 15 {
			parts = append(parts, "a"[:i>>bit&1], "a"[i>>bit&1:])
		}
		splits = append(splits, parts)
	}
	large := largeValues()["args"].(object)
	const self = `{"items":{"$ref":"#/properties/a"}}`
	for name, c := range map[string]struct {
		schema string
		value  any
		want   string
	}{
		"alternatives":     {`{"oneOf":[` + repeated(3, self) + `]}`, deep, "too many steps"},
		"under not":        {`{"not":{"allOf":[{"$ref":"#/properties/a/$defs/d"},false]},"$defs":{"d":{"allOf":[` + repeated(2, `{"items":{"$ref":"#/properties/a/$defs/d"}}`) + `]}}}`, deep, "too many steps"},
		"pattern":          {`{"pattern":"a{1000}b"}`, large["a"], "too many steps"},
		"pattern of names": {`{"patternProperties":{"a{1000}b":true}}`, object{large["a"].(string): true}, "too many steps"},
		"many names":       {`{"properties":{` + repeated(20_000, `"p$N":true`) + `},"additionalProperties":true}`, large["wide"], "too many steps"},
		"many unique":      {`{"allOf":[` + repeated(900, `{"uniqueItems":true}`) + `]}`, large["many"], "too many steps"},
		"unevaluated":      {`{"unevaluatedItems":false,"allOf":[` + repeated(900, `{"items":true}`) + `]}`, large["many"], "too much memory"},
		"long misspelling": {`{"properties":{"` + large["small"].(string) + `":true}}`, object{large["small"].(string) + "b": true}, "is not declared"},
		"failing on much":  {`{"anyOf":[` + repeated(900, `{"type":"null"}`) + `]}`, large["a"], `"anyOf"`},
		"unique splits":    {`{"uniqueItems":true}`, splits, "<nil>"},
		"long enum":        {`{"items":{"enum":[` + repeated(100_000, "$N") + `]}}`, large["many"], "<nil>"},
		"a file":           {`{"anyOf":[{"type":"null"},{"maxLength":5000000,"pattern":"^[^\\x00]*$"}]}`, large["file"], "<nil>"},
		"orders":           {ordersSchema, object{"orders": large["orders"]}, "<nil>"},
		"kinds of orders": {`{"items":{"oneOf":[` + repeated(20, `{"properties":{"id":{"const":"kind$N"},"note":{},"price":{},"tags":{}}}`) + `,{"required":["id"]}]}}`,
			large["orders"], "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := ParseSchema([]byte(`{"properties":{"a":` + c.schema + `}}`))
			if err != nil {
				t.Fatal(err)
			}
			used := allocated(func() { err = s.Validate(object{"a": c.value}) })
			if !strings.Contains(fmt.Sprint(err), c.want) || used > 12*maxMemory {
				t.Errorf("%.300v, after %d bytes", err, used)
			}
		})
	}
}

func TestReadingASchemaIsBounded(t *testing.T) {
	for name, c := range map[string]struct{ schema, want string }{
		"size":         {`{"title":"` + strings.Repeat("a", maxSchema) + `"}`, "too large (the limit is 1 MiB)"},
		"patterns":     {`{"properties":{` + repeated(1000, `"p$N":{"pattern":"$Na{1000}b{1000}c{1000}"}`) + `}}`, "the limit is"},
		"references":   {`{"$defs":{"d":{"anyOf":[` + repeated(900, "{}") + `]}},"properties":{` + repeated(20_000, `"p$N":{"$ref":"#/$defs/d"}`) + `}}`, "the limit is"},
		"long place":   {`{"properties":{"` + strings.Repeat("a", 500_000) + `":{"properties":{` + repeated(20_000, `"p$N":{}`) + `}}}}`, "<nil>"},
		"circle":       {`{"$REF":"#"}`, "refers to itself"},
		"two cases":    {`{"maxItems":1,"maxitems":9}`, `"maxItems" twice`},
		"not a schema": {`{"default":{},"$ref":"#/default"}`, "does not point into this schema"},
		"malformed":    {`{"properties":{"a":{"maximum":"9"}}}`, `"maximum" must be a number, in the schema of a`},
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			used := allocated(func() { _, err = ParseSchema([]byte(c.schema)) })
			if !strings.Contains(fmt.Sprint(err), c.want) || used > 4*maxMemory {
				t.Errorf("%.300v, after %d bytes", err, used)
			}
		})
	}
}
