package condition

import (
	"maps"
	"slices"
	"strings"
)

// A view is all that a schema says of one value, with references and
// alternatives laid side by side. The zero view declares any field.
type view struct {
	schema *Schema
	parts  []object
	top    bool // it is of arguments, which are closed even if none is listed
}

func (s *Schema) view() view {
	if s == nil {
		return view{}
	}
	return view{schema: s}.of([]any{s.root})
}

func (s *Schema) top() view {
	v := s.view()
	v.top = s != nil
	return v
}

func (v view) of(nodes []any) view {
	inner := view{schema: v.schema}
	for _, node := range nodes {
		inner.parts = append(inner.parts, v.schema.expand(nil, node, describing)...)
	}
	if len(nodes) > 1 { // or alternatives that recur would double at each level
		seen := map[string]bool{}
		inner.parts = slices.DeleteFunc(inner.parts, func(part object) bool {
			repeated := seen[identity(part)]
			seen[identity(part)] = true
			return repeated
		})
	}
	return inner
}

func (v view) items() view {
	var nodes []any
	for _, part := range v.parts {
		nodes = append(nodes, under(part, "items prefixItems additionalItems")...)
	}
	return v.of(nodes)
}

func (v view) names() (names []string) {
	for _, part := range v.parts {
		properties, _ := part["properties"].(object)
		names = slices.AppendSeq(names, maps.Keys(properties))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (v view) field(name string) (_ view, declared bool) {
	var listed, others []any
	closed := v.top
	for _, part := range v.parts {
		properties, _ := part["properties"].(object)
		if node, ok := properties[name]; ok {
			listed = append(listed, node)
		}
		closed = closed || len(properties) > 0
		patterns, _ := part["patternProperties"].(object)
		for pattern, node := range patterns {
			if v.schema.patterns[pattern].MatchString(name) {
				listed = append(listed, node)
			}
		}
		for _, node := range [...]any{part["additionalProperties"], part["unevaluatedProperties"]} {
			if node == false {
				closed = true
			} else if node != nil && (!v.top || v.schema.Open) {
				others = append(others, node)
			}
		}
	}
	switch {
	case listed != nil:
		return v.of(listed), true
	case slices.ContainsFunc(v.names(), func(known string) bool { return strings.EqualFold(known, name) }):
		return view{}, false // a target could read it as that field, which was not checked
	}
	return v.of(others), others != nil || !closed
}
