package condition

import (
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// Reads returns the field paths under variable on which the expression's value
// can depend, each once and without the variable's name. A path is as long as
// the expression spells it out: it stops before an item of a list and before a
// computed key. The empty path means that the variable is used whole. The
// result is nil if the variable is not used.
func (e *Expr) Reads(variable string) (paths [][]string) {
	for _, path := range e.reads {
		if path[0] == variable {
			paths = append(paths, slices.Clone(path[1:]))
		}
	}
	return paths
}

// findReads returns the paths that Reads chooses from, each from its variable.
func findReads(tree *ast.AST) (paths [][]string) {
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.IdentKind)) {
		name := ident.AsIdent()
		if name[0] == '.' { // a leading dot skips the variables of loops
			name = name[1:]
		} else if isLoopVariable(ident) {
			continue
		}
		path := append([]string{name}, fieldsTaken(ident)...)
		if !slices.ContainsFunc(paths, func(known []string) bool { return slices.Equal(known, path) }) {
			paths = append(paths, path)
		}
	}
	return paths
}

func isLoopVariable(ident ast.NavigableExpr) bool {
	name := ident.AsIdent()
	for child := ident; ; {
		parent, ok := child.Parent()
		if !ok {
			return false
		}
		if parent.Kind() == ast.ComprehensionKind {
			loop := parent.AsComprehension()
			inBody := child.ID() == loop.LoopCondition().ID() || child.ID() == loop.LoopStep().ID()
			if inBody && name == loop.IterVar() || (inBody || child.ID() == loop.Result().ID()) && name == loop.AccuVar() {
				return true
			}
		}
		child = parent
	}
}

// fieldsTaken returns the names of the fields that are selected from e, one from another.
func fieldsTaken(e ast.NavigableExpr) []string {
	parent, ok := e.Parent()
	if !ok {
		return nil
	}
	if parent.Kind() == ast.SelectKind {
		return append([]string{parent.AsSelect().FieldName()}, fieldsTaken(parent)...)
	}
	if call := parent.AsCall(); isIndex(call.FunctionName()) && call.Args()[0].ID() == e.ID() {
		if name, ok := call.Args()[1].AsLiteral().(types.String); ok {
			return append([]string{string(name)}, fieldsTaken(parent)...)
		}
	}
	return nil
}

func isIndex(function string) bool {
	return function == operators.Index || function == operators.OptIndex || function == operators.OptSelect
}
