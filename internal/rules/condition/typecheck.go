package condition

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
)

// checkTypes runs CEL's type checker, which has no limit of its own, once its work is bounded and paid for.
func checkTypes(m *meter, env *cel.Env, tree *cel.Ast) (*cel.Ast, error) {
	hideLoopTypes(tree.NativeRep())
	payForTypes(m, tree.NativeRep().Expr())
	checked, issues := env.Check(tree)
	if issues.Err() != nil {
		return nil, firstIssue(issues)
	}
	return checked, nil
}

// hideLoopTypes gives the variables of loops the type dyn. Otherwise a type
// can double with each loop, as it does in x.map(a, {a: a}).map(b, {b: b}).
func hideLoopTypes(tree *ast.AST) {
	id := ast.MaxID(tree)
	hide := func(e ast.Expr) ast.Expr {
		id++
		return factory.NewCall(id, overloads.TypeConvertDyn, e)
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.ComprehensionKind {
			return
		}
		loop := e.AsComprehension()
		start := loop.AccuInit()
		if loop.AccuVar() != factory.AccuIdentName() { // optMap binds its variable this way
			start = hide(start)
		}
		e.SetKindCase(factory.NewComprehension(e.ID(), hide(loop.IterRange()), loop.IterVar(), loop.AccuVar(),
			start, loop.LoopCondition(), loop.LoopStep(), loop.Result()))
	}))
}

// payForTypes returns bounds on how deeply the type of e nests, and on how many
// parts it has. For each operand of e, the checker prints each part at each level.
func payForTypes(m *meter, e ast.Expr) (depth, parts int64) {
	children := childrenOf(e)
	if e.Kind() == ast.ComprehensionKind {
		loop := e.AsComprehension()
		children = []ast.Expr{loop.IterRange(), loop.AccuInit(), loop.LoopCondition(), loop.LoopStep(), loop.Result()}
	}
	for _, child := range children {
		childDepth, childParts := payForTypes(m, child)
		depth = max(depth, childDepth)
		parts += childParts
	}
	switch name := e.AsCall().FunctionName(); {
	case e.Kind() == ast.ListKind, e.Kind() == ast.MapKind, name == "type", name == "of", name == "ofNonZeroValue":
		depth++
		parts += 2
	}
	parts = min(parts, 2<<min(depth, 30)) // no type has more than two parameters
	m.spend(20 + 4*depth*depth*depth + 16*count(children)*parts*depth)
	return depth, parts
}
