// Package condition checks values against JSON Schemas, and evaluates CEL over them.
//
// Values are of package canon's types. Schemas may come from a target, so they
// refer to nothing outside themselves. Errors hold names and paths and never a
// value, so they may be logged. All that it returns is safe for concurrent use.
//
// Each piece of work is bounded in steps and in memory, whatever the values,
// the expression or the schema. Past a bound it fails with [ErrLimit].
package condition

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
)

// A Kind is what an expression must give.
type Kind string

// The kinds.
const (
	Boolean Kind = "true or false"
	Number  Kind = "a number"
	Object  Kind = "a map"
	Text    Kind = "text"
)

// A Scope says what an expression may name. A nil schema declares any field.
type Scope struct {
	Args, State   *Schema
	Before, After bool
	// Claims is for the rules of an issuer, which know claims and nothing else.
	Claims bool
}

// Vars gives args, actor, before, after and claims their values.
type Vars = map[string]any

// An Expr is a compiled expression.
type Expr struct {
	program cel.Program
	slots   []ref.Val  // see plan
	paths   [][]string // the fields that it spells out, each from its variable
	reads   [][]string // what Reads reports, each from its variable
}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	object := cel.MapType(cel.StringType, cel.DynType)
	return cel.NewEnv(append(arithmetic(),
		cel.Variable("args", object), cel.Variable("actor", object), cel.Variable("before", cel.DynType), cel.Variable("after", cel.DynType),
		cel.Variable("claims", object), cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), ext.Strings(),
		cel.ParserExpressionSizeLimit(maxSize))...)
})

// Compile checks text against scope.
func Compile(text string, kind Kind, scope Scope) (e *Expr, err error) {
	err = metered(func(m *meter) error {
		e, err = compile(m, text, kind, scope)
		return err
	})
	return e, err
}

func compile(m *meter, text string, kind Kind, scope Scope) (*Expr, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, firstIssue(issues)
	}
	paths, err := checkFields(m, tree.NativeRep().Expr(), scope)
	if err != nil {
		return nil, err
	}
	reads := findReads(tree.NativeRep())
	mixNumbers(tree.NativeRep().Expr())
	if tree, err = checkTypes(m, env, tree); err != nil {
		return nil, err
	}
	fits := map[Kind][]types.Kind{Boolean: {types.BoolKind}, Number: {types.IntKind, types.UintKind, types.DoubleKind}, Object: {types.MapKind}, Text: {types.StringKind}}
	if gives := tree.OutputType(); gives.Kind() != types.DynKind && !slices.Contains(fits[kind], gives.Kind()) {
		return nil, fmt.Errorf("it gives %s, and must give %s", gives, kind)
	}
	plan, err := newPlan(m, tree.NativeRep())
	if err != nil {
		return nil, err
	}
	program, err := plan.program(env, tree)
	if err != nil {
		return nil, err
	}
	return &Expr{program, plan.slots, paths, reads}, nil
}

func firstIssue(issues *cel.Issues) error {
	first := issues.Errors()[0]
	message, _, _ := strings.Cut(first.Message, " (in container")
	return fmt.Errorf("%.200s, at character %d", message, first.Location.Column()+1)
}

// Bool evaluates a condition.
func (e *Expr) Bool(vars Vars) (holds bool, err error) {
	err = metered(func(m *meter) error {
		v, err := e.eval(m, vars)
		if err == nil && v.Type() != types.BoolType {
			return fmt.Errorf("it gave %s, not %s", v.Type().TypeName(), Boolean)
		}
		holds = v == types.True
		return err
	})
	return holds && err == nil, err
}

// Value evaluates the expression to a JSON value.
func (e *Expr) Value(vars Vars) (value any, err error) {
	err = metered(func(m *meter) error {
		v, err := e.eval(m, vars)
		if err == nil {
			value, err = (&result{meter: m}).toJSON(v)
		}
		return err
	})
	return value, err
}

// failures words CEL's errors anew, because they may quote values.
var failures = [...]struct{ sign, reason string }{
	{"no such key", "a key is missing"},
	{"no such overload", "a value is not of the type that it needs"},
	{"by zero", "it divides by zero"},
	{"overflow", "a number overflows"},
	{"index out of", "an index is out of range"},
}

func (e *Expr) eval(m *meter, vars Vars) (ref.Val, error) {
	v, _, err := e.program.Eval(&evaluation{meter: m, vars: vars, slots: slices.Clone(e.slots)})
	if err == nil {
		return v, nil
	}
	if key, ok := strings.CutPrefix(err.Error(), "no such key: "); ok {
		for _, path := range e.paths {
			if _, found := Lookup(vars, path); !found && path[len(path)-1] == key {
				return nil, fmt.Errorf("%s is missing", strings.Join(path, "."))
			}
		}
	}
	for _, f := range failures {
		if strings.Contains(err.Error(), f.sign) {
			return nil, errors.New(f.reason)
		}
	}
	return nil, errors.New("an operation failed on the values given")
}

// Lookup follows path through nested objects.
func Lookup(v any, path []string) (_ any, found bool) {
	for _, name := range path {
		object, _ := v.(map[string]any)
		v, found = object[name]
		if !found {
			return nil, false
		}
	}
	return v, true
}
