package contract

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/condition"
)

// NoArguments is the input schema of a tool that takes none.
const NoArguments = `{"type":"object"}`

// PathArgs lists the arguments that the tool's path names.
func (t *Tool) PathArgs() (names []string) {
	for _, rest := range strings.Split(t.Path, "{")[1:] {
		if name, _, closed := strings.Cut(rest, "}"); closed && name != "" {
			names = append(names, name)
		}
	}
	return names
}

// A KeyError is a mistake under one of a tool's keys.
type KeyError struct {
	tool, Key string
	err       error
}

func (e *KeyError) Error() string { return fmt.Sprintf("%s.%s: %v", KeyOf(e.tool), e.Key, e.err) }

// Compile checks all that the tool says of its arguments and of the state that
// it observes, where a nil schema is not known. It returns the expressions that
// were given, by keys such as "allow", "undo.when" and "cost.cents".
func (t *Tool) Compile(args, state *condition.Schema) (map[string]*condition.Expr, error) {
	if err := t.checkFields(args, state); err != nil {
		return nil, err
	}
	first := condition.Scope{Args: args, State: state}
	before, after := first, first
	before.Before, after.Before, after.After = t.Observe != nil, t.Observe != nil, t.Observe != nil
	type source struct {
		key, text string
		kind      condition.Kind
		scope     condition.Scope
	}
	sources := []source{
		{"allow", t.Allow, condition.Boolean, before},
		{"approve", t.Approve, condition.Boolean, before},
		{"expect", t.Expect, condition.Boolean, after},
	}
	if t.Observe != nil {
		sources = append(sources, source{"observe.args", t.Observe.Args, condition.Object, first})
	}
	if u := t.Undo; u != nil {
		sources = append(sources, source{"undo.args", u.Args, condition.Object, after},
			source{"undo.when", u.When, condition.Boolean, after}, source{"undo.expect", u.Expect, condition.Boolean, after})
	}
	for _, unit := range slices.Sorted(maps.Keys(t.Cost)) {
		sources = append(sources, source{"cost." + unit, t.Cost[unit], condition.Number, before})
	}
	compiled := map[string]*condition.Expr{}
	for _, s := range sources {
		if s.text == "" {
			continue
		}
		e, err := condition.Compile(s.text, s.kind, s.scope)
		if err != nil {
			return nil, &KeyError{t.Name, s.key, err}
		}
		compiled[s.key] = e
	}
	return compiled, nil
}

func (t *Tool) checkFields(args, state *condition.Schema) error {
	for _, list := range []struct {
		key   string
		names []string
	}{{"request", t.PathArgs()}, {"urls", t.URLs}, {"text", t.Text}} {
		for _, name := range list.names {
			if err := args.Declares(name); err != nil {
				return &KeyError{t.Name, list.key, err}
			}
		}
	}
	for _, path := range t.Approval.Bind {
		if err := state.Holds(strings.Split(path, ".")); err != nil {
			return &KeyError{t.Name, "approval.bind", err}
		}
	}
	return nil
}
