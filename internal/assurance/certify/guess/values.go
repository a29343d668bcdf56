package guess

import (
	"maps"
	"math"
	"math/rand/v2"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Bounds on a value that is made up.
const (
	maxDepth  = 6
	maxLength = 10_000 // of a string
	maxItems  = 200
)

// A schema is a part of a JSON Schema. The zero one takes anything.
type schema struct{ node, root object }

// parseSchema gives the fields in urls that format.
func parseSchema(text []byte, urls []string) schema {
	parsed, _ := canon.ParseLoose(text) // nothing, if there is none
	root, _ := parsed.(object)
	for _, name := range urls {
		root = setIn(root, []string{"properties", name, "format"}, "uri")
	}
	return schema{root: root}.enter(root, 0)
}

// enter returns a part, merged with what it refers to, with all of allOf, and with the first branch of a choice.
func (s schema) enter(part any, depth int) schema {
	node, _ := part.(object)
	more, _ := node["allOf"].([]any)
	more = slices.Clone(more)
	if pointer, ok := node["$ref"].(string); ok {
		target, _ := condition.Lookup(s.root, strings.Split(pointer, "/")[1:])
		more = append(more, target)
	}
	for _, key := range []string{"anyOf", "oneOf"} {
		if branches, _ := node[key].([]any); len(branches) > 0 {
			more = append(more, branches[0])
		}
	}
	if len(more) == 0 || depth > maxDepth {
		return schema{node, s.root}
	}
	merged, fields, required := object{}, object{}, []any(nil)
	for i := range len(more) + 1 {
		from := node
		if i < len(more) {
			from = s.enter(more[i], depth+1).node
		}
		own, _ := from["properties"].(object)
		needed, _ := from["required"].([]any)
		maps.Copy(merged, from)
		maps.Copy(fields, own)
		required = append(required, needed...)
	}
	if len(fields) > 0 {
		merged["properties"], merged["required"] = fields, required
	}
	return schema{merged, s.root}
}

func (s schema) fields() object {
	fields, _ := s.node["properties"].(object)
	return fields
}

func (s schema) at(path []string) schema {
	for _, name := range path {
		field, declared := s.fields()[name]
		if !declared {
			field = s.node["additionalProperties"]
		}
		s = s.enter(field, 0)
	}
	return s
}

func (s schema) required() (names []string) {
	listed, _ := s.node["required"].([]any)
	for _, name := range listed {
		if name, ok := name.(string); ok {
			names = append(names, name)
		}
	}
	return names
}

func (s schema) kind() string {
	kind := s.node["type"]
	if several, _ := kind.([]any); len(several) > 0 {
		kind = several[0]
	} else if kind == nil && s.fields() != nil {
		return "object"
	}
	name, _ := kind.(string)
	return name
}

func (s schema) number(key string, otherwise float64) float64 {
	switch n := s.node[key].(type) {
	case int64:
		return float64(n)
	case float64:
		return n
	}
	return otherwise
}

// stated returns the values that the schema itself gives, and whether it takes no others.
func (s schema) stated() (values []any, only bool) {
	for _, key := range []string{"const", "default"} {
		if value, ok := s.node[key]; ok {
			values = append(values, value)
		}
	}
	examples, _ := s.node["examples"].([]any)
	choices, _ := s.node["enum"].([]any)
	return slices.Concat(values, examples, choices), s.node["const"] != nil || len(choices) > 0
}

// A pool has the values that a tool's rules spell out, and their neighbours.
type pool struct {
	numbers []float64
	texts   []string
	formats map[string]string
}

func newPool(c *contract.Contract, spec *contract.Tool) *pool {
	p := &pool{numbers: []float64{0, 1, 2, -1, 100, 1e6}, texts: []string{"probe", "other", ""}, formats: map[string]string{
		"email": "probe@example.test", "date": "2030-01-01", "date-time": "2030-01-01T00:00:00Z", "uuid": "00000000-0000-4000-8000-000000000000",
	}}
	if at := slices.IndexFunc(c.Network.Allow, func(r contract.Rule) bool { return r.Protocol == contract.TCP }); at >= 0 {
		url := "https://" + strings.Replace(c.Network.Allow[at].String(), "*", "probe", 1) + "/"
		p.formats["uri"], p.formats["url"] = url, url
	}
	text := spec.Allow + " " + spec.Approve
	for _, unit := range slices.Sorted(maps.Keys(spec.Cost)) {
		text += " " + spec.Cost[unit]
		if most := c.Budgets[unit].PerAction; most != nil {
			p.numbers = append(p.numbers, float64(*most)+1)
		}
	}
	for _, token := range tokens().FindAllString(text, -1) {
		if quote := strings.IndexAny(token, `"'`); quote >= 0 {
			literal := token[quote+1 : len(token)-1]
			if plain, err := strconv.Unquote(`"` + literal + `"`); err == nil && quote == 0 {
				literal = plain
			}
			p.texts = append(p.texts, literal, literal+"x", "x"+literal, matching(literal))
		} else if n, err := strconv.ParseFloat(token, 64); err == nil && token[0] <= '9' && n < 1<<53-1 {
			p.numbers = append(p.numbers, n, n+1, n-1, -n-1)
		}
	}
	return p
}

// plain returns the least that a schema asks for, or otherwise if it names no type.
func (p *pool) plain(s schema, otherwise any, depth int) any {
	if values, _ := s.stated(); len(values) > 0 {
		return values[0]
	} else if depth > maxDepth {
		return nil
	}
	switch s.kind() {
	case "string":
		return p.text(s)
	case "boolean":
		return false
	case "integer", "number":
		step := s.number("multipleOf", 1)
		least := max(step, s.number("minimum", step), s.number("exclusiveMinimum", 0)+step)
		return numeric(min(least, s.number("maximum", least), s.number("exclusiveMaximum", least+step)-step))
	case "array":
		return slices.Repeat([]any{p.plain(s.enter(s.node["items"], 0), "probe", depth+1)}, int(min(max(s.number("minItems", 1), 1), maxItems)))
	case "object":
		value := object{}
		for _, name := range s.required() {
			value[name] = p.plain(s.at([]string{name}), "probe", depth+1)
		}
		return value
	}
	return otherwise
}

func (p *pool) text(s schema) string {
	format, _ := s.node["format"].(string)
	text, known := p.formats[format]
	if pattern, ok := s.node["pattern"].(string); ok {
		return matching(pattern)
	} else if known {
		return text
	}
	length := int(min(max(s.number("minLength", 0), 5), s.number("maxLength", maxLength), maxLength))
	return ("probe" + strings.Repeat("x", length))[:length]
}

// numeric returns a number as package canon has it.
func numeric(n float64) any {
	if n == math.Trunc(n) && math.Abs(n) < 1<<53 {
		return int64(n)
	}
	return n
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// draw returns a value that may fit a schema. If optional, it is sometimes absent.
func (p *pool) draw(random *rand.Rand, s schema, optional bool) any {
	if optional && random.IntN(16) == 0 {
		return absent{}
	}
	return p.value(random, s, 0)
}

func (p *pool) value(random *rand.Rand, s schema, depth int) any {
	kind := s.kind()
	if values, only := s.stated(); only {
		return pick(random, values)
	} else if depth > maxDepth || random.IntN(8) == 0 {
		return p.plain(s, "probe", depth)
	} else if kind == "" {
		kind = pick(random, []string{"string", "string", "integer", "integer", "number", "boolean", "array"})
	}
	length := func(most float64) int { return int(min(max(pick(random, p.numbers), 0), most)) }
	switch kind {
	case "string":
		if random.IntN(8) == 0 {
			return strings.Repeat("x", length(maxLength))
		}
		return pick(random, p.texts)
	case "boolean":
		return random.IntN(2) == 0
	case "integer":
		return numeric(math.Floor(pick(random, slices.Concat(p.numbers, []float64{s.number("minimum", 0), s.number("maximum", 1)}))))
	case "number":
		return numeric(pick(random, slices.Concat(p.numbers, []float64{s.number("minimum", 0), s.number("maximum", 1)})))
	case "array":
		count := 1
		if depth == 0 && random.IntN(4) == 0 {
			count = length(maxItems)
		}
		return slices.Repeat([]any{p.value(random, s.enter(s.node["items"], 0), depth+1)}, count)
	case "object":
		value, names := object{}, slices.Sorted(maps.Keys(s.fields()))
		if len(names) == 0 {
			names = []string{pick(random, p.texts)}
		}
		for _, name := range names {
			if slices.Contains(s.required(), name) || random.IntN(4) > 0 {
				value[name] = p.value(random, s.at([]string{name}), depth+1)
			}
		}
		return value
	}
	return nil
}

// matching returns a text that a regular expression is likely to match.
func matching(pattern string) string {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return pattern
	}
	return spell(parsed)
}

func spell(r *syntax.Regexp) (text string) {
	switch r.Op {
	case syntax.OpLiteral:
		return string(r.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "x"
	case syntax.OpCharClass:
		for i := 0; i < len(r.Rune); i += 2 {
			text = string(r.Rune[i])
			if r.Rune[i] <= 'x' && 'x' <= r.Rune[i+1] {
				return "x"
			}
		}
	case syntax.OpCapture, syntax.OpPlus, syntax.OpAlternate:
		return spell(r.Sub[0])
	case syntax.OpRepeat:
		return strings.Repeat(spell(r.Sub[0]), r.Min)
	case syntax.OpConcat:
		for _, part := range r.Sub {
			text += spell(part)
		}
	default: // it matches the empty text
	}
	return text
}
