package condition

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

type object = map[string]any

// A Schema is a JSON Schema from draft 4 to 2020-12, or of OpenAPI 3.0, in which an object
// that lists properties has no others unless it says so.
type Schema struct {
	// Open lets the top level, too, say that it takes other properties. Set it before use.
	Open bool

	root     object
	rule     *rule // root, compiled
	dialect  dialect
	refs     map[uintptr]any    // what each schema with a reference points to, by its identity
	patterns map[string]matcher // by their text
}

// ParseSchema reads a schema. It returns nil for none.
func ParseSchema(raw []byte) (*Schema, error) {
	if len(raw) == 0 {
		return nil, nil
	} else if len(raw) > maxSchema {
		return nil, errSchema
	}
	v, err := canon.ParseLoose(raw)
	if err != nil {
		return nil, err
	}
	root, ok := v.(object)
	if !ok {
		return nil, errors.New("a schema must be an object")
	}
	s := &Schema{root: root, refs: map[uintptr]any{}, patterns: map[string]matcher{}}
	if err := metered(s.compile); err != nil {
		return nil, err
	}
	return s, nil
}

// Validate checks v against the schema, and for fields that it does not declare.
func (s *Schema) Validate(v any) error {
	err := metered(func(m *meter) error {
		spare := maxRemembered
		if err := (&declarations{view: s.top(m), spare: &spare}).check(v, nil); err != nil {
			return err
		}
		return (&validation{meter: m, dialect: s.dialect}).check(s.rule, v, nil).asError()
	})
	if errors.Is(err, ErrLimit) {
		return fmt.Errorf("the input could not be checked against the schema: %w", err)
	}
	return err
}

// maxRemembered bounds the views of fields that one validation keeps.
const maxRemembered = 4096

// declarations is a view that remembers the views below it, which the items of a list share.
type declarations struct {
	view   view
	items  *declarations
	fields map[string]*declarations
	spare  *int // what is left of maxRemembered
}

func (d *declarations) check(value any, path []string) error {
	if len(d.view.parts) == 0 {
		return nil
	}
	switch value := value.(type) {
	case []any:
		if d.items == nil {
			d.items = &declarations{view: d.view.items(), spare: d.spare}
		}
		path := append(path, "*")
		for _, item := range value {
			if err := d.items.check(item, path); err != nil {
				return err
			}
		}
	case object:
		for _, name := range sortedNames(d.view.meter, value) {
			inner := d.field(name)
			if inner == nil {
				return undeclared(append(path, name), d.view)
			}
			if err := inner.check(value[name], append(path, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// field returns nil if name is not declared.
func (d *declarations) field(name string) *declarations {
	if known := d.fields[name]; known != nil {
		return known
	}
	inner, declared := d.view.field(name)
	if !declared {
		return nil
	}
	found := &declarations{view: inner, spare: d.spare}
	if *d.spare > 0 {
		*d.spare--
		if d.fields == nil {
			d.fields = map[string]*declarations{}
		}
		d.fields[name] = found
	}
	return found
}

// Declares checks that name is a field, for a schema of arguments.
func (s *Schema) Declares(name string) error {
	return metered(func(m *meter) error { return s.top(m).holds([]string{name}) })
}

// Holds checks that path leads to a field, for a schema of state.
func (s *Schema) Holds(path []string) error {
	return metered(func(m *meter) error { return s.view(m).holds(path) })
}

func (v view) holds(path []string) error {
	for i, name := range path {
		inner, declared := v.field(name)
		if !declared {
			return undeclared(path[:i+1], v)
		}
		v = inner
	}
	return nil
}

// URLFields lists the top-level fields that have the format of a URL, or whose
// items or fields do. If the search passes a limit, the fields that it has not
// reached are left out, so that they may hold no URL.
func (s *Schema) URLFields() (names []string) {
	_ = metered(func(m *meter) error {
		top := s.top(m)
		for _, name := range top.names() {
			if v, _ := top.field(name); v.holdsURL(map[uintptr]bool{}) {
				names = append(names, name)
			}
		}
		return nil
	})
	return names
}

func (v view) holdsURL(seen map[uintptr]bool) bool {
	fresh := false
	for _, part := range v.parts {
		if part["format"] == "uri" || part["format"] == "url" {
			return true
		}
		fresh, seen[identity(part)] = fresh || !seen[identity(part)], true
	}
	return fresh && (v.items().holdsURL(seen) || slices.ContainsFunc(v.names(), func(name string) bool {
		inner, _ := v.field(name)
		return inner.holdsURL(seen)
	}))
}
