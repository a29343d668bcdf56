package condition

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A validation applies rules to a value, and pays as it goes.
//
// It does not use package jsonschema, which cannot be stopped once it has
// started and prints the whole value for each alternative that fails. A test
// holds the two to the same verdicts.
type validation struct {
	*meter
	dialect dialect
	depth   int64
}

// A fault says which keyword a value does not meet. The zero fault is none.
type fault struct {
	rule    *rule
	keyword string
	value   object // for required
}

func (f fault) found() bool { return f.rule != nil }

func (f fault) asError() error {
	switch {
	case !f.found():
		return nil
	case f.keyword == "required":
		missing := slices.DeleteFunc(slices.Clone(f.rule.required), func(name string) bool { return has(f.value, name) })
		return fmt.Errorf("%s lacks %.300s", f.rule.place(), strings.Trim(fmt.Sprintf("%q", missing), "[]"))
	case f.keyword == "type" && len(f.rule.types) == 1:
		return fmt.Errorf("%s must have the type %.100q", f.rule.place(), f.rule.types[0])
	case f.keyword == "type":
		return fmt.Errorf("%s must have the type one of %.100q", f.rule.place(), strings.Join(f.rule.types, ", "))
	}
	return fmt.Errorf("%s does not meet the schema's %q", f.rule.place(), f.keyword)
}

func (r *rule) fails(keyword string) fault { return fault{rule: r, keyword: keyword} }

func has(members object, name string) bool {
	_, found := members[name]
	return found
}

// seen holds the indexes or names in a value that rules have looked at. It is
// nil unless unevaluatedItems or unevaluatedProperties will ask.
type seen map[any]bool

// check applies r to value. If that passes, it adds what r looked at to outer.
func (v *validation) check(r *rule, value any, outer seen) fault {
	const frameSize = 2 << 10 // of the calls between one check and the next
	v.depth++
	defer func() { v.depth-- }()
	v.reach(v.depth * frameSize)
	v.spend(3)
	if value == nil && r.nullable && r.enum == nil && r.only == nil {
		return fault{}
	}
	var own seen
	if outer != nil || r.looksAtUnseen {
		own = seen{}
	}
	var f fault
	if r.ref != nil {
		f = v.check(r.ref, value, own)
	}
	if !f.found() {
		f = v.checkValue(r, value)
	}
	if !f.found() {
		f = v.checkAlternatives(r, value, own)
	}
	if f.found() {
		return f
	}
	switch value := value.(type) {
	case []any:
		f = v.checkArray(r, value, own)
	case object:
		f = v.checkObject(r, value, own)
	}
	if !f.found() && outer != nil {
		v.payForSeen(int64(len(own)))
		maps.Copy(outer, own)
	}
	return f
}

func (v *validation) payForSeen(entries int64) {
	v.keep(2 * itemSize * entries)
	v.spend(10 * entries)
}

func typeOf(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case object:
		return "object"
	}
	if f, isNumber := asFloat(value); !isNumber {
		return ""
	} else if f == math.Trunc(f) {
		return "integer"
	}
	return "number"
}

// checkValue applies the keywords that hold no schema and look at no single item or member.
func (v *validation) checkValue(r *rule, value any) fault {
	v.spend(count(r.types) / 4)
	kind := typeOf(value)
	switch {
	case r.types != nil && (value != nil || !r.nullable) && !slices.Contains(r.types, kind) && (kind != "integer" || !slices.Contains(r.types, "number")):
		return r.fails("type")
	case r.enum != nil && !r.enum[spelling(v.meter, value)]:
		return r.fails("enum")
	case r.only != nil && !r.only[spelling(v.meter, value)]:
		return r.fails("const")
	}
	if r.limits != nil {
		if f := v.checkLimits(r, value); f.found() {
			return f
		}
	}
	if text, ok := value.(string); ok && r.pattern != nil && !r.pattern.matches(v.meter, text) {
		return r.fails("pattern")
	}
	return fault{}
}

func (v *validation) checkLimits(r *rule, value any) fault {
	v.spend(3)
	switch value := value.(type) {
	case string:
		v.spend(length(value) / (2 * decodedPerStep))
		return r.checkCount(utf8.RuneCountInString(value), "minLength", "maxLength")
	case []any:
		return r.checkCount(len(value), "minItems", "maxItems")
	case object:
		return r.checkCount(len(value), "minProperties", "maxProperties")
	}
	if _, isNumber := asFloat(value); !isNumber {
		return fault{}
	}
	if divisor, ok := r.limits["multipleOf"]; ok && !isMultiple(v.meter, value, divisor) {
		return r.fails("multipleOf")
	}
	for _, bound := range [...]struct {
		keyword     string
		least, most int // of what compareNumbers may give
	}{{"minimum", 0, 1}, {"maximum", -1, 0}, {"exclusiveMinimum", 1, 1}, {"exclusiveMaximum", -1, -1}} {
		if limit, ok := r.limits[bound.keyword]; ok {
			if order := compareNumbers(v.meter, value, limit); order < bound.least || order > bound.most {
				return r.fails(bound.keyword)
			}
		}
	}
	return fault{}
}

func (r *rule) checkCount(n int, least, most string) fault {
	if limit, ok := asFloat(r.limits[least]); ok && float64(n) < limit {
		return r.fails(least)
	}
	if limit, ok := asFloat(r.limits[most]); ok && float64(n) > limit {
		return r.fails(most)
	}
	return fault{}
}

// passing counts the rules that value meets, and stops once there are enough.
func (v *validation) passing(rules []*rule, value any, own seen, enough int) (n int) {
	for _, r := range rules {
		if n == enough && own == nil {
			break
		}
		if !v.check(r, value, own).found() {
			n++
		}
	}
	return n
}

// checkAlternatives applies the keywords that hold schemas for the same value.
func (v *validation) checkAlternatives(r *rule, value any, own seen) fault {
	for _, inner := range r.lists["allOf"] {
		if f := v.check(inner, value, own); f.found() {
			return f
		}
	}
	if rules, ok := r.lists["anyOf"]; ok && v.passing(rules, value, own, 1) == 0 {
		return r.fails("anyOf")
	}
	if rules, ok := r.lists["oneOf"]; ok && v.passing(rules, value, own, 2) != 1 {
		return r.fails("oneOf")
	}
	if inner := r.one["not"]; inner != nil && !v.check(inner, value, nil).found() {
		return r.fails("not")
	}
	if test := r.one["if"]; test != nil {
		branch := r.one["then"]
		if v.check(test, value, own).found() {
			branch = r.one["else"]
		}
		if branch != nil {
			return v.check(branch, value, own)
		}
	}
	return fault{}
}

// checkPart applies r, if there is one, to the item or member of a value at key.
func checkPart[K int | string](v *validation, r *rule, key K, part any, own seen) fault {
	if r == nil {
		return fault{}
	}
	f := v.check(r, part, nil)
	if own != nil && !f.found() {
		v.payForSeen(1)
		own[key] = true
	}
	return f
}

// itemRules returns the rules for the first items of a list, and the rule for the rest.
func (v *validation) itemRules(r *rule) (first []*rule, rest *rule) {
	if first, ok := r.lists["items"]; ok {
		return first, r.one["additionalItems"]
	} else if !v.dialect.isEarly() {
		return r.lists["prefixItems"], r.one["items"]
	}
	return nil, r.one["items"]
}

func (v *validation) checkArray(r *rule, items []any, own seen) fault {
	first, rest := v.itemRules(r)
	for i, item := range items {
		inner := rest
		if i < len(first) {
			inner = first[i]
		} else if rest == nil {
			break
		}
		if f := checkPart(v, inner, i, item, own); f.found() {
			return f
		}
	}
	if f := v.checkContains(r, items, own); f.found() {
		return f
	}
	if r.uniqueItems && !v.unique(items) {
		return r.fails("uniqueItems")
	}
	if inner := r.one["unevaluatedItems"]; inner != nil {
		v.spend(count(items))
		for i, item := range items {
			if own[i] {
				continue
			}
			if f := checkPart(v, inner, i, item, own); f.found() {
				return f
			}
		}
	}
	return fault{}
}

func (v *validation) checkContains(r *rule, items []any, own seen) fault {
	inner := r.one["contains"]
	if inner == nil {
		return fault{}
	}
	n := 0
	for i, item := range items {
		if !checkPart(v, inner, i, item, own).found() {
			n++
		}
	}
	if _, stated := r.limits["minContains"]; n == 0 && !stated {
		return r.fails("contains")
	}
	return r.checkCount(n, "minContains", "maxContains")
}

func (v *validation) unique(items []any) bool {
	met := map[string]bool{}
	var size int64
	for _, item := range items {
		key := spelling(v.meter, item)
		size += 2*itemSize + length(key)
		v.reach(size)
		v.spend(10)
		if met[key] {
			return false
		}
		met[key] = true
	}
	return true
}

func (v *validation) checkObject(r *rule, members object, own seen) fault {
	// The cheap test comes first, as it is what tells most alternatives apart.
	if !v.hasAll(members, r.required) {
		return fault{r, "required", members}
	}
	var names []string
	if r.properties != nil || r.patterned != nil || r.one != nil {
		names = sortedNames(v.meter, members)
	}
	for _, nested := range [...]bool{false, true} { // for the same reason, plain values come first
		for _, name := range names {
			if kind := typeOf(members[name]); nested != (kind == "array" || kind == "object") {
				continue
			}
			if f := v.checkMember(r, name, members[name], own); f.found() {
				return f
			}
		}
	}
	if f := v.checkDependencies(r, members, own); f.found() {
		return f
	}
	if inner := r.one["unevaluatedProperties"]; inner != nil {
		for _, name := range names {
			if own[name] {
				continue
			}
			if f := checkPart(v, inner, name, members[name], own); f.found() {
				return f
			}
		}
	}
	return fault{}
}

func (v *validation) hasAll(members object, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !v.has(members, name) })
}

func (v *validation) has(members object, name string) bool {
	v.spend(1 + length(name)/copiedPerStep)
	return has(members, name)
}

func (v *validation) checkMember(r *rule, name string, value any, own seen) fault {
	v.spend(2 + length(name)/copiedPerStep)
	if inner := r.one["propertyNames"]; inner != nil {
		if f := v.check(inner, name, nil); f.found() {
			return f
		}
	}
	inner, listed := r.properties[name]
	if f := checkPart(v, inner, name, value, own); f.found() {
		return f
	}
	for _, by := range r.patterned {
		if !by.pattern.matches(v.meter, name) {
			continue
		}
		listed = true
		if f := checkPart(v, by.rule, name, value, own); f.found() {
			return f
		}
	}
	if listed {
		return fault{}
	}
	return checkPart(v, r.one["additionalProperties"], name, value, own)
}

func (v *validation) checkDependencies(r *rule, members object, own seen) fault {
	for _, d := range r.requiredWith {
		if v.has(members, d.name) && !v.hasAll(members, d.needs) {
			return r.fails("dependentRequired")
		}
	}
	for _, d := range r.dependentOn {
		if !v.has(members, d.name) {
			continue
		}
		if f := v.check(d.rule, members, own); f.found() {
			return f
		}
	}
	return fault{}
}

// spelling returns a text that two values share exactly if they are equal.
func spelling(m *meter, value any) string { return string(appendSpelling(m, nil, value)) }

func appendSpelling(m *meter, text []byte, value any) []byte {
	m.spend(2)
	m.reach(2 * count(text))
	switch value := value.(type) {
	case string:
		m.borrow(2 * length(value))
		text = strconv.AppendInt(append(text, '"'), length(value), 10)
		return append(append(text, ':'), value...)
	case []any:
		text = append(text, '[')
		for _, item := range value {
			text = appendSpelling(m, text, item)
		}
	case object:
		text = append(text, '{')
		for _, name := range sortedNames(m, value) {
			text = appendSpelling(m, appendSpelling(m, text, name), value[name])
		}
	case int64:
		text = strconv.AppendInt(text, value, 10)
	case float64:
		m.spend(4)
		if value == math.Trunc(value) && math.Abs(value) < 1<<63 {
			return appendSpelling(m, text, int64(value))
		}
		text = strconv.AppendFloat(text, value, 'g', -1, 64)
	default:
		text = fmt.Append(text, value)
	}
	return append(text, ';')
}
