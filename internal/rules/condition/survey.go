package condition

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// maxParts bounds how many schemas may apply to one value, counting each way to reach them.
const maxParts = 1000

// The keywords that hold schemas: for the same value, and for parts of it.
const (
	describing = "allOf anyOf oneOf then else dependentSchemas dependencies"
	deciding   = "not if"
	nesting    = "properties patternProperties additionalProperties unevaluatedProperties propertyNames items prefixItems additionalItems unevaluatedItems contains"
)

// under returns the schemas that node holds under keywords.
func under(node object, keywords string) (found []any) {
	for keyword := range strings.SplitSeq(keywords, " ") {
		switch held := node[keyword].(type) {
		case []any:
			found = append(found, held...)
		case object:
			if holdsNames(keyword) {
				found = slices.AppendSeq(found, maps.Values(held))
			} else {
				found = append(found, held)
			}
		}
	}
	return found
}

// holdsNames reports whether a keyword has a schema for each of several names.
func holdsNames(keyword string) bool {
	return keyword == "properties" || keyword == "patternProperties" || strings.HasPrefix(keyword, "dependen")
}

func identity(node object) uintptr { return reflect.ValueOf(node).Pointer() }

// survey refuses references that lead round in a circle that validation would never leave.
func (s *Schema) survey(m *meter) error {
	seen := map[uintptr]bool{}
	var queue []object
	add := func(node any) {
		if part, ok := node.(object); ok && !seen[identity(part)] {
			seen[identity(part)] = true
			queue = append(queue, part)
		}
	}
	for add(s.root); len(queue) > 0; queue = queue[1:] {
		parts := s.expand(m, nil, queue[0], describing+" "+deciding)
		if len(parts) > maxParts {
			return errors.New("the schema refers to itself without end, or has too many alternatives")
		}
		for _, part := range parts {
			add(part)
		}
		for _, inner := range under(queue[0], nesting) {
			add(inner)
		}
	}
	return nil
}

// expand appends node and the schemas that it applies to the same value.
func (s *Schema) expand(m *meter, parts []object, node any, keywords string) []object {
	m.spend(1)
	part, ok := node.(object)
	if !ok || len(parts) > maxParts {
		return parts
	}
	m.spend(10)
	parts = append(parts, part)
	if target, refers := s.refs[identity(part)]; refers {
		parts = s.expand(m, parts, target, keywords)
	}
	held := under(part, keywords)
	m.keep(16 * count(held))
	for _, inner := range held {
		parts = s.expand(m, parts, inner, keywords)
	}
	return parts
}
