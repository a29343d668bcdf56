package condition

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

// A rule is one schema within a Schema, compiled.
type rule struct {
	parent *rule  // nil at the top
	step   string // from the parent, as a message shows it
	node   object // as it was written; nil for true and false

	ref           *rule
	nullable      bool
	types         []string
	enum, only    map[string]bool // the spellings of what enum and const allow; nil for anything
	pattern       matcher
	uniqueItems   bool
	limits        map[string]any // minimum, maxLength and so on
	required      []string
	requiredWith  []dependency
	one           map[string]*rule   // what not, items and so on hold
	lists         map[string][]*rule // what allOf, prefixItems and so on hold
	properties    map[string]*rule
	patterned     []namedRule // patternProperties
	dependentOn   []namedRule // dependentSchemas
	looksAtUnseen bool        // it has unevaluatedItems or unevaluatedProperties
}

type namedRule struct {
	name    string
	pattern matcher
	rule    *rule
}

type dependency struct {
	name  string
	needs []string
}

// A reader stores the value of one keyword in r.
type reader func(c *compiler, r *rule, keyword string, value any) error

type keywordRow struct {
	name string
	read reader
}

// keywords holds, by their names in lower case, the keywords that have a
// meaning. Any other is a note for people, and is ignored.
var keywords = map[string]keywordRow{}

func init() { // not an initializer, as the readers refer to keywords
	for _, row := range []keywordRow{
		{"$ref $dynamicRef $recursiveRef", (*compiler).readReference},
		{"type", (*compiler).readType},
		{"enum const", (*compiler).readValues},
		{"pattern", (*compiler).readPattern},
		{"uniqueItems", (*compiler).readUnique},
		{"nullable", (*compiler).readFlag},
		{"required", (*compiler).readRequired},
		{"minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", (*compiler).readNumber},
		{"minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties", (*compiler).readCount},
		{"not if then else items additionalItems contains unevaluatedItems additionalProperties propertyNames unevaluatedProperties", (*compiler).readSchema},
		{"allOf anyOf oneOf prefixItems", (*compiler).readList},
		{"properties patternProperties dependentSchemas dependentRequired dependencies $defs definitions", (*compiler).readMembers},
	} {
		for name := range strings.FieldsSeq(row.name) {
			keywords[strings.ToLower(name)] = keywordRow{name, row.read}
		}
	}
}

// A compiler turns a Schema's JSON into rules.
type compiler struct {
	*meter
	schema    *Schema
	rules     map[uintptr]*rule // by the identity of their JSON
	referrers []referrer

	top, within    *resource            // the whole schema, and the part that is being read
	resources      map[string]*resource // by address
	dynamicAnchors map[string]int       // how many have each name
}

func (s *Schema) compile(m *meter) (err error) {
	s.dialect = dialectOf(s.root)
	c := &compiler{meter: m, schema: s, rules: map[uintptr]*rule{}, resources: map[string]*resource{}, dynamicAnchors: map[string]int{}}
	if s.rule, err = c.compile(nil, "", s.root); err != nil {
		return err
	}
	for ; len(c.referrers) > 0; c.referrers = c.referrers[1:] { // linking may add more
		if err := c.link(c.referrers[0]); err != nil {
			return err
		}
	}
	return s.survey(m)
}

func (c *compiler) compile(parent *rule, step string, node any) (*rule, error) {
	c.keep(1024)
	c.spend(50)
	r := &rule{parent: parent, step: step}
	members, isObject := node.(object)
	switch {
	case node == true:
		return r, nil
	case node == false:
		r.one = map[string]*rule{"not": {}}
		return r, nil
	case !isObject:
		return nil, fmt.Errorf("the schema of %s must be an object, true or false", r.place())
	}
	r.node = members
	defer func(outer *resource) { c.within = outer }(c.within)
	c.enter(r, members)
	for _, written := range sortedNames(c.meter, members) {
		keyword, known := keywords[strings.ToLower(written)]
		value := members[written]
		if !known || value == nil && keyword.name != "const" {
			continue
		}
		if written != keyword.name { // a limit in the wrong case is still meant as one
			if _, both := members[keyword.name]; both {
				return nil, fmt.Errorf("the schema of %s has %q twice", r.place(), keyword.name)
			}
			members[keyword.name] = value
		}
		if err := keyword.read(c, r, keyword.name, value); err != nil {
			return nil, err
		}
	}
	r.modernize()
	return r, nil
}

// place names the field that r describes, or the definition that it is.
func (r *rule) place() string {
	var steps []string
	for ; r != nil; r = r.parent {
		if r.step != "" {
			steps = append(steps, r.step)
		}
	}
	if steps == nil {
		return "the input"
	}
	slices.Reverse(steps)
	return fmt.Sprintf("%.200s", strings.Join(steps, "."))
}

func (r *rule) malformed(keyword, want string) error {
	return fmt.Errorf("%q must be %s, in the schema of %s", keyword, want, r.place())
}

func put[T any](table *map[string]T, key string, value T) {
	if *table == nil {
		*table = map[string]T{}
	}
	(*table)[key] = value
}

func stringsIn(value any) ([]string, bool) {
	list, ok := value.([]any)
	texts := make([]string, len(list))
	for i, item := range list {
		if texts[i], ok = item.(string); !ok {
			break
		}
	}
	return texts, ok
}

func (c *compiler) readType(r *rule, keyword string, value any) error {
	if _, single := value.(string); single {
		value = []any{value}
	}
	var ok bool
	if r.types, ok = stringsIn(value); !ok {
		return r.malformed(keyword, "a string or a list of strings")
	}
	for i, name := range r.types {
		r.types[i] = strings.ToLower(name)
	}
	if slices.Contains(r.types, "any") { // of draft 3
		r.types = nil
	}
	return nil
}

func (c *compiler) readValues(r *rule, keyword string, value any) error {
	if keyword == "const" {
		r.only = map[string]bool{spelling(c.meter, value): true}
		return nil
	}
	list, ok := value.([]any)
	if !ok {
		return r.malformed(keyword, "a list")
	}
	c.keep(2 * itemSize * count(list))
	r.enum = map[string]bool{}
	for _, item := range list {
		r.enum[spelling(c.meter, item)] = true
	}
	return nil
}

func (c *compiler) pattern(r *rule, text string) (p matcher, err error) {
	p = c.schema.patterns[text]
	if p != nil {
		return p, nil
	}
	if p, err = compileSchemaPattern(c.meter, text); err != nil {
		return nil, fmt.Errorf("a pattern in the schema of %s: %.200s", r.place(), err.Error())
	}
	c.schema.patterns[text] = p
	return p, nil
}

func (c *compiler) readPattern(r *rule, keyword string, value any) (err error) {
	text, ok := value.(string)
	if !ok {
		return r.malformed(keyword, "a string")
	}
	r.pattern, err = c.pattern(r, text)
	return err
}

func (c *compiler) readUnique(r *rule, keyword string, value any) error {
	var ok bool
	if r.uniqueItems, ok = value.(bool); !ok {
		return r.malformed(keyword, "true or false")
	}
	return nil
}

func (c *compiler) readRequired(r *rule, keyword string, value any) error {
	if _, isFlag := value.(bool); isFlag {
		return nil
	}
	var ok bool
	if r.required, ok = stringsIn(value); !ok {
		return r.malformed(keyword, "a list of strings")
	}
	return nil
}

func asFloat(value any) (_ float64, isNumber bool) {
	switch n := value.(type) {
	case int64:
		return float64(n), true
	case uint64:
		return float64(n), true
	case float64:
		return n, true
	case canon.Big:
		f, _ := strconv.ParseFloat(string(n), 64) // too large a number gives an infinity, which compares as it should
		return f, true
	}
	return 0, false
}

func (c *compiler) readNumber(r *rule, keyword string, value any) error {
	if _, isFlag := value.(bool); isFlag && strings.HasPrefix(keyword, "exclusive") {
		return nil
	} else if _, ok := asFloat(value); !ok {
		return r.malformed(keyword, "a number")
	}
	put(&r.limits, keyword, value)
	return nil
}

func (c *compiler) readCount(r *rule, keyword string, value any) error {
	if typeOf(value) != "integer" {
		return r.malformed(keyword, "a whole number")
	}
	return c.readNumber(r, keyword, value)
}

func (c *compiler) readSchema(r *rule, keyword string, value any) error {
	step := keyword
	if keyword == "items" {
		step = "*"
		if _, isList := value.([]any); isList {
			return c.readList(r, keyword, value)
		}
	}
	inner, err := c.compile(r, step, value)
	put(&r.one, keyword, inner)
	r.looksAtUnseen = r.looksAtUnseen || strings.HasPrefix(keyword, "unevaluated")
	return err
}

func (c *compiler) readList(r *rule, keyword string, value any) (err error) {
	list, ok := value.([]any)
	if !ok {
		return r.malformed(keyword, "a list of schemas")
	}
	rules := make([]*rule, len(list))
	for i, node := range list {
		if rules[i], err = c.compile(r, keyword+"."+strconv.Itoa(i), node); err != nil {
			return err
		}
	}
	put(&r.lists, keyword, rules)
	return nil
}

func (c *compiler) readMembers(r *rule, keyword string, value any) error {
	members, ok := value.(object)
	if !ok {
		return r.malformed(keyword, "an object")
	}
	for _, name := range sortedNames(c.meter, members) {
		if err := c.readMember(r, keyword, name, members[name]); err != nil {
			return err
		}
	}
	return nil
}

func (c *compiler) readMember(r *rule, keyword, name string, value any) error {
	inDraft := c.schema.dialect.hasDependency(keyword)
	if _, isList := value.([]any); keyword == "dependentRequired" || keyword == "dependencies" && isList {
		needs, ok := stringsIn(value)
		if !ok {
			return r.malformed(keyword, "an object of lists of strings")
		} else if inDraft {
			r.requiredWith = append(r.requiredWith, dependency{name, needs})
		}
		return nil
	}
	inner, err := c.compile(r, name, value)
	if err != nil {
		return err
	}
	member := namedRule{name: name, rule: inner}
	switch {
	case keyword == "properties":
		put(&r.properties, name, inner)
	case keyword == "patternProperties":
		member.pattern, err = c.pattern(r, name)
		r.patterned = append(r.patterned, member)
	case strings.HasPrefix(keyword, "dependen") && inDraft:
		r.dependentOn = append(r.dependentOn, member)
	}
	return err
}
