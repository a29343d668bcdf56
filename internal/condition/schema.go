package condition

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cordon-run/cordon/internal/canon"
)

type object = map[string]any

// A Schema is a JSON Schema of draft 7 or 2020-12, in which an object that
// lists properties has no others unless it says so.
type Schema struct {
	// Open lets the top level, too, say that it takes other properties. Set it before use.
	Open bool

	root     object
	resolved *jsonschema.Resolved
	patterns map[string]*regexp.Regexp // of patternProperties
}

// ParseSchema reads a schema. It returns nil for none.
func ParseSchema(raw []byte) (*Schema, error) {
	if len(raw) == 0 {
		return nil, nil
	}
	v, err := canon.ParseLoose(raw)
	if err != nil {
		return nil, err
	}
	root, ok := v.(object)
	if !ok {
		return nil, errors.New("a schema must be an object")
	}
	draft, _ := root["$schema"].(string)
	if delete(root, "$schema"); strings.Contains(draft, "/draft-0") {
		root["$schema"] = "http://json-schema.org/draft-07/schema#"
	}
	s := &Schema{root: root, patterns: map[string]*regexp.Regexp{}}
	if err := s.survey(); err != nil {
		return nil, err
	}
	var parsed jsonschema.Schema
	if err := json.Unmarshal(canon.Encode(root), &parsed); err != nil {
		return nil, err
	}
	if s.resolved, err = parsed.Resolve(nil); err != nil {
		return nil, err
	}
	return s, nil
}

// Validate checks v against the schema, and for fields that it does not declare.
func (s *Schema) Validate(v any) error {
	if err := s.top().checkDeclared(v, nil); err != nil {
		return err
	}
	if err := s.resolved.Validate(v); err != nil {
		return withoutValues(err.Error())
	}
	return nil
}

func (v view) checkDeclared(value any, path []string) error {
	if len(v.parts) == 0 {
		return nil
	}
	switch value := value.(type) {
	case []any:
		items, path := v.items(), append(path, "*")
		for _, item := range value {
			if err := items.checkDeclared(item, path); err != nil {
				return err
			}
		}
	case object:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			inner, declared := v.field(name)
			if !declared {
				return undeclared(append(path, name), v)
			}
			if err := inner.checkDeclared(value[name], append(path, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// withoutValues keeps of the library's message what comes from the schema.
func withoutValues(message string) error {
	where := "the input"
	for strings.HasPrefix(message, "validating ") {
		var at string
		if at, message, _ = strings.Cut(message[len("validating "):], ": "); strings.HasPrefix(at, "/") {
			where = strings.NewReplacer("/properties/", ".", "/items", ".*", "/$defs/", ".", "/", ".").Replace(at)[1:]
		}
	}
	keyword, detail, _ := strings.Cut(message, ": ")
	wanted := strings.LastIndex(detail, ", want ")
	switch {
	case keyword == "required":
		return fmt.Errorf("%s lacks %s", where, strings.Trim(strings.TrimPrefix(detail, "missing properties: "), "[]"))
	case keyword == "type" && wanted >= 0:
		return fmt.Errorf("%s must have the type %s", where, detail[wanted+len(", want "):])
	case strings.ContainsAny(keyword, " \""):
		return fmt.Errorf("%s does not fit the schema", where)
	}
	return fmt.Errorf("%s does not meet the schema's %q", where, keyword)
}

// Declares checks that name is a field, for a schema of arguments.
func (s *Schema) Declares(name string) error {
	if _, declared := s.top().field(name); !declared {
		return undeclared([]string{name}, s.top())
	}
	return nil
}

// Holds checks that path leads to a field, for a schema of state.
func (s *Schema) Holds(path []string) error {
	v := s.view()
	for i, name := range path {
		inner, declared := v.field(name)
		if !declared {
			return undeclared(path[:i+1], v)
		}
		v = inner
	}
	return nil
}

// URLFields lists the top-level fields that have the format of a URL, or whose items or fields do.
func (s *Schema) URLFields() []string {
	return slices.DeleteFunc(s.top().names(), func(name string) bool {
		v, _ := s.top().field(name)
		return !v.holdsURL(map[string]bool{})
	})
}

func (v view) holdsURL(seen map[string]bool) bool {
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
