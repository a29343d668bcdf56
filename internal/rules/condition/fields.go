package condition

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
)

// An origin is the field that an expression stands for. It is zero for a computed value.
type origin struct {
	path []string
	view view
	err  error // why the variable may not be used
}

type fieldCheck struct {
	paths [][]string
	err   error
}

// checkFields refuses fields that the scope does not declare, and returns those named.
func checkFields(m *meter, root ast.Expr, scope Scope) ([][]string, error) {
	actor := &Schema{root: object{"properties": object{"name": object{"type": "string"}, "tenant": object{"type": "string"}, "attrs": true}}}
	vars := map[string]origin{
		"args":   {path: []string{"args"}, view: scope.Args.top(m)},
		"actor":  {path: []string{"actor"}, view: actor.top(m)},
		"before": {path: []string{"before"}, view: scope.State.view(m)},
		"after":  {path: []string{"after"}, view: scope.State.view(m)},
	}
	if !scope.Before {
		vars["before"] = origin{err: errors.New("before is known only once observe has run")}
	}
	if !scope.After {
		vars["after"] = origin{err: errors.New("after is known only in expect and undo, of a tool that has observe")}
	}
	vars["claims"] = origin{err: errors.New("claims is known only in the rules of an issuer")}
	if scope.Claims {
		for name := range vars {
			vars[name] = origin{err: errors.New("the rules of an issuer know only claims")}
		}
		vars["claims"] = origin{path: []string{"claims"}, view: (*Schema)(nil).view(m)}
	}
	var c fieldCheck
	c.walk(root, vars)
	return c.paths, c.err
}

func (c *fieldCheck) walk(e ast.Expr, vars map[string]origin) origin {
	var children []ast.Expr
	switch e.Kind() {
	case ast.IdentKind:
		o := vars[strings.TrimPrefix(e.AsIdent(), ".")]
		c.err = cmp.Or(c.err, o.err)
		return o
	case ast.SelectKind:
		return c.field(c.walk(e.AsSelect().Operand(), vars), e.AsSelect().FieldName())
	case ast.CallKind:
		call := e.AsCall()
		children = call.Args()
		if isIndex(call.FunctionName()) {
			return c.index(children[0], children[1], vars)
		} else if call.IsMemberFunction() {
			c.walk(call.Target(), vars)
		}
	case ast.ListKind:
		children = e.AsList().Elements()
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			children = append(children, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
	case ast.ComprehensionKind:
		loop := e.AsComprehension()
		c.walk(loop.AccuInit(), vars)
		each := c.walk(loop.IterRange(), vars).item()
		vars = maps.Clone(vars)
		vars[loop.IterVar()], vars[loop.AccuVar()] = each, origin{}
		children = []ast.Expr{loop.LoopCondition(), loop.LoopStep(), loop.Result()}
	}
	for _, child := range children {
		c.walk(child, vars)
	}
	return origin{}
}

func (c *fieldCheck) index(operand, key ast.Expr, vars map[string]origin) origin {
	of := c.walk(operand, vars)
	if name, ok := key.AsLiteral().(types.String); ok {
		return c.field(of, string(name))
	}
	c.walk(key, vars)
	return of.item()
}

func (o origin) item() origin {
	return origin{path: append(slices.Clone(o.path), "*"), view: o.view.items()}
}

func (c *fieldCheck) field(of origin, name string) origin {
	path := append(slices.Clone(of.path), name)
	c.paths = append(c.paths, path)
	inner, declared := of.view.field(name)
	if !declared && c.err == nil {
		c.err = undeclared(path, of.view)
	}
	return origin{path: path, view: inner}
}

func undeclared(path []string, parent view) error {
	names := parent.names()
	advice := "there are no fields"
	if near := Nearest(path[len(path)-1], names); near != "" {
		advice = fmt.Sprintf("did you mean %q?", near)
	} else if len(names) > 0 {
		advice = fmt.Sprintf("the fields are %.300s", strings.Join(names, ", "))
	}
	return fmt.Errorf("%.200q is not declared; %s", strings.Join(path, "."), advice)
}
