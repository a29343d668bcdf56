package condition

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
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
			if keyword == "properties" || keyword == "patternProperties" || strings.HasPrefix(keyword, "dependen") {
				found = slices.AppendSeq(found, maps.Values(held))
			} else {
				found = append(found, held)
			}
		}
	}
	return found
}

func identity(node object) string { return fmt.Sprintf("%p", node) }

// survey refuses references that lead elsewhere, or round in a circle that
// validation would never leave. It compiles the patterns of property names.
func (s *Schema) survey() error {
	seen := map[string]bool{}
	for queue := []any{s.root}; len(queue) > 0; queue = queue[1:] {
		node, ok := queue[0].(object)
		if !ok || seen[identity(node)] {
			continue
		}
		seen[identity(node)] = true
		_, named := node["$id"].(string)
		if node["$dynamicRef"] != nil || named && len(seen) > 1 {
			return errors.New("$dynamicRef, and $id below the top, are not supported")
		}
		if ref, ok := node["$ref"].(string); ok && s.follow(ref) == nil {
			return fmt.Errorf("the $ref %.100q does not point into this schema, as #/$defs/name does", ref)
		}
		parts := s.expand(nil, node, describing+" "+deciding)
		if len(parts) > maxParts {
			return errors.New("the schema refers to itself without end, or has too many alternatives")
		}
		patterns, _ := node["patternProperties"].(object)
		for pattern := range patterns {
			compiled, err := regexp.Compile(pattern)
			if err != nil {
				return err
			}
			s.patterns[pattern] = compiled
		}
		for _, part := range parts {
			queue = append(queue, part)
		}
		queue = append(queue, under(node, nesting)...)
	}
	return nil
}

// expand appends node and the schemas that it applies to the same value.
func (s *Schema) expand(parts []object, node any, keywords string) []object {
	part, ok := node.(object)
	if !ok || len(parts) > maxParts {
		return parts
	}
	parts = append(parts, part)
	if ref, ok := part["$ref"].(string); ok {
		parts = s.expand(parts, s.follow(ref), keywords)
	}
	for _, inner := range under(part, keywords) {
		parts = s.expand(parts, inner, keywords)
	}
	return parts
}

// follow returns what a JSON Pointer in a fragment names, or nil.
func (s *Schema) follow(ref string) any {
	pointer, err := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil
	}
	var node any = s.root
	for _, step := range steps[1:] {
		list, _ := node.([]any)
		if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(list) {
			node = list[i]
			continue
		}
		members, _ := node.(object)
		node = members[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
	}
	return node
}
