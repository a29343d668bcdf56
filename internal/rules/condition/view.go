package condition

import (
	"maps"
	"math/bits"
	"slices"
	"strings"
)

// A view is all that a schema says of one value, with references and
// alternatives laid side by side. The zero view declares any field.
type view struct {
	meter  *meter // pays for looking further into it
	schema *Schema
	parts  []object
	top    bool // it is of arguments, which are closed even if none is listed
}

func (s *Schema) view(m *meter) view {
	if s == nil {
		return view{meter: m}
	}
	return view{meter: m, schema: s}.of([]any{s.root})
}

func (s *Schema) top(m *meter) view {
	v := s.view(m)
	v.top = s != nil
	return v
}

func (v view) of(nodes []any) view {
	inner := view{meter: v.meter, schema: v.schema}
	for _, node := range nodes {
		parts := v.schema.expand(v.meter, nil, node, describing)
		v.meter.keep(16 * count(parts))
		inner.parts = append(inner.parts, parts...)
	}
	if len(nodes) > 1 { // or alternatives that recur would double at each level
		seen := map[uintptr]bool{}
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
		v.meter.spend(4)
		nodes = append(nodes, under(part, "items prefixItems additionalItems")...)
	}
	return v.of(nodes)
}

func (v view) names() (names []string) {
	for _, part := range v.parts {
		properties, _ := part["properties"].(object)
		v.meter.spend(1)
		names = slices.AppendSeq(names, maps.Keys(properties))
	}
	sortNames(v.meter, names)
	return slices.Compact(names)
}

func (v view) field(name string) (_ view, declared bool) {
	var listed, others []any
	closed := v.top
	for _, part := range v.parts {
		properties, _ := part["properties"].(object)
		v.meter.spend(3 + length(name)/copiedPerStep)
		if node, ok := properties[name]; ok {
			listed = append(listed, node)
		}
		closed = closed || len(properties) > 0
		patterns, _ := part["patternProperties"].(object)
		for pattern, node := range patterns {
			v.meter.spend(length(pattern) / copiedPerStep)
			if v.schema.patterns[pattern].matches(v.meter, name) {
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
	case v.listsInOtherCase(name):
		return view{meter: v.meter}, false // a target could read it as that field, which was not checked
	}
	return v.of(others), others != nil || !closed
}

func (v view) listsInOtherCase(name string) (found bool) {
	for _, part := range v.parts {
		properties, _ := part["properties"].(object)
		for known := range properties {
			v.meter.spend(1 + min(length(known), length(name))/decodedPerStep)
			found = found || strings.EqualFold(known, name)
		}
	}
	return found
}

// sortedNames returns the names of members in order, so that work which stops
// at the first fault costs the same on every run.
func sortedNames(m *meter, members object) []string {
	names := slices.AppendSeq(make([]string, 0, len(members)), maps.Keys(members))
	sortNames(m, names)
	return names
}

func sortNames(m *meter, names []string) {
	var size int64
	for _, name := range names {
		size += length(name)
	}
	rounds := int64(bits.Len(uint(len(names))))
	m.borrow(16 * count(names))
	m.spend(2 + (1+rounds)*(count(names)/2+size/copiedPerStep))
	slices.Sort(names)
}
