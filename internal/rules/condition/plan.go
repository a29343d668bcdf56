package condition

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
)

// A plan makes an expression pay as it runs. CEL's own cost limit will not do:
// it counts a call after the call has allocated its result.
//
// The plan wraps parts of the checked tree in calls of hookFunction, and CEL's
// planner hands each of those to decorate, which puts a hook in its place. So
// the library still evaluates every function but matches.
type plan struct {
	hooks    map[int64]hookFunc  // by the ID of the wrapping call
	patterns map[string]*pattern // those written in the expression
	// slots has a place for each argument that a price needs, with the
	// constant ones filled in. An expression cannot recurse, so one is enough.
	slots  []ref.Val
	nextID int64
	tree   *ast.AST
	err    error
}

const hookFunction = "@hook" // no expression can spell it

var factory = ast.NewExprFactory()

// newPlan rewrites tree, which has been checked.
func newPlan(m *meter, tree *ast.AST) (*plan, error) {
	p := &plan{hooks: map[int64]hookFunc{}, patterns: map[string]*pattern{}, nextID: ast.MaxID(tree), tree: tree}
	p.visit(m, tree.Expr(), 0)
	p.tree = nil
	return p, p.err
}

// A cost is what one evaluation of a node takes, apart from the prices of its
// calls and the turns of its loops.
type cost struct{ steps, memory int64 }

func (c *cost) add(other cost) {
	c.steps += other.steps
	c.memory += other.memory
}

// visit rewrites e, which lies within depth loops.
func (p *plan) visit(m *meter, e ast.Expr, depth int64) cost {
	if isConstant(e) { // the library builds it once
		return cost{steps: 1 + bytesIn(e.AsLiteral())/copiedPerStep}
	}
	total := cost{steps: 1 + depth/2} // a name is looked for in each loop around it
	if e.Kind() == ast.ComprehensionKind {
		total.add(p.visitLoop(m, e, depth))
		return total
	}
	for _, child := range childrenOf(e) {
		total.add(p.visit(m, child, depth))
	}
	switch e.Kind() {
	case ast.SelectKind:
		total.steps += length(e.AsSelect().FieldName()) / copiedPerStep
	case ast.CallKind:
		p.priceCall(m, e)
		if strings.HasPrefix(e.AsCall().FunctionName(), "optional.") {
			total.memory += itemSize
		}
	case ast.ListKind:
		list := e.AsList()
		for _, i := range list.OptionalIndices() {
			p.charge(payUnlessOptional, list.Elements()[i])
		}
		total.add(cost{4, 96 + itemSize*count(list.Elements())})
	case ast.MapKind:
		entries := e.AsMap().Entries()
		for _, entry := range entries {
			p.chargeForKey(entry.AsMapEntry().Key())
			if entry.AsMapEntry().IsOptional() {
				p.charge(payUnlessOptional, entry.AsMapEntry().Value())
			}
		}
		total.add(cost{8 + 2*count(entries), 384 + 3*itemSize*count(entries)})
	case ast.StructKind:
		for _, value := range childrenOf(e) {
			p.charge(payForField, value)
		}
		total.add(cost{100, 1024})
	}
	return total
}

// childrenOf returns the operands of any node but a loop, a receiver first.
func childrenOf(e ast.Expr) (children []ast.Expr) {
	switch e.Kind() {
	case ast.SelectKind:
		return []ast.Expr{e.AsSelect().Operand()}
	case ast.CallKind:
		if e.AsCall().IsMemberFunction() {
			children = append(children, e.AsCall().Target())
		}
		return append(children, e.AsCall().Args()...)
	case ast.ListKind:
		return e.AsList().Elements()
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			children = append(children, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
	case ast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			children = append(children, field.AsStructField().Value())
		}
	}
	return children
}

func isConstant(e ast.Expr) bool {
	if e.Kind() == ast.ListKind || e.Kind() == ast.MapKind {
		return !slices.ContainsFunc(childrenOf(e), func(child ast.Expr) bool { return !isConstant(child) })
	}
	return e.Kind() == ast.LiteralKind
}

// visitLoop makes each turn of a loop pay for the whole of its body.
func (p *plan) visitLoop(m *meter, e ast.Expr, depth int64) cost {
	loop := e.AsComprehension()
	once := cost{4, 96}
	for _, part := range []ast.Expr{loop.IterRange(), loop.AccuInit(), loop.Result()} {
		once.add(p.visit(m, part, depth+1))
	}
	turn := p.visit(m, loop.LoopCondition(), depth+1)
	turn.add(p.visit(m, loop.LoopStep(), depth+1))
	p.wrap(loop.IterRange(), inOrder)
	p.wrap(loop.LoopCondition(), func(e *evaluation, v ref.Val) ref.Val {
		e.spend(turn.steps)
		e.keep(turn.memory)
		return v
	})
	return once
}

func (p *plan) priceCall(m *meter, e ast.Expr) {
	name, args := e.AsCall().FunctionName(), childrenOf(e)
	pay, known := prices[name]
	switch {
	case !known:
		p.err = fmt.Errorf("the function %s has no bound on its work", name)
	case name == overloads.Matches:
		p.compileLiteral(m, args[1])
	case pay == nil:
	case isIndex(name):
		p.chargeForKey(args[1])
	case name == operators.Add && args[0].AsIdent() == factory.AccuIdentName():
		// map and filter append in place, for what their list of one item has paid.
	case name == operators.Add: // see concatenate
		e.SetKindCase(factory.NewCall(e.ID(), mixed+name, args...))
		delete(p.tree.ReferenceMap(), e.ID())
		p.charge(pay, args...)
	case overloads.IsTypeConversionFunction(name) && isConstant(args[0]):
		// The library converts it once, at load.
	case name == operators.In && p.isSet(e, args[1]):
		p.chargeForKey(args[0])
	default:
		p.charge(pay, args...)
	}
}

// isSet reports whether the library turns list, in the call e of in, into a hash table.
func (p *plan) isSet(e, list ast.Expr) bool {
	return list.Kind() == ast.ListKind && slices.Equal(p.tree.GetOverloadIDs(e.ID()), []string{overloads.InList}) &&
		!slices.ContainsFunc(childrenOf(list), func(item ast.Expr) bool {
			return item.Kind() != ast.LiteralKind || !types.IsPrimitiveType(item.AsLiteral()) || item.AsLiteral().Type() == types.BytesType
		})
}

func (p *plan) compileLiteral(m *meter, e ast.Expr) {
	text, ok := e.AsLiteral().(types.String)
	if !ok || p.patterns[string(text)] != nil {
		return
	}
	compiled, err := compilePattern(m, string(text))
	if err != nil {
		p.err = fmt.Errorf("invalid matches argument: %.200s, at character %d", err.Error(), p.tree.SourceInfo().GetStartLocation(e.ID()).Column()+1)
	}
	p.patterns[string(text)] = compiled
}

func (p *plan) chargeForKey(key ast.Expr) {
	if key.Kind() != ast.LiteralKind {
		p.charge(payForKey, key)
	}
}

// charge has pay called with the values of args, as soon as the last is known.
// If one is an error, the library does not make the call either.
func (p *plan) charge(pay price, args ...ast.Expr) {
	first := len(p.slots)
	end := first + len(args)
	p.slots = append(p.slots, make([]ref.Val, len(args))...)
	last := 0 // of the arguments with a hook; the first always has one
	for i, arg := range args {
		if i > 0 && arg.Kind() == ast.LiteralKind {
			p.slots[first+i] = arg.AsLiteral()
			continue
		}
		last = i
		p.wrap(arg, func(e *evaluation, v ref.Val) ref.Val {
			e.slots[first+i] = v
			if i == last && !types.IsError(v) {
				pay(e.meter, e.slots[first:end])
			}
			return v
		})
	}
}

// wrap turns e, in place, into a call of hookFunction on what e was.
func (p *plan) wrap(e ast.Expr, pass hookFunc) {
	inner := factory.NewUnspecifiedExpr(e.ID())
	inner.SetKindCase(e)
	p.nextID++
	e.SetKindCase(factory.NewLiteral(0, types.NullValue))
	e.RenumberIDs(func(int64) int64 { return p.nextID })
	e.SetKindCase(factory.NewCall(p.nextID, hookFunction, inner))
	p.hooks[p.nextID] = pass
}

// program builds what runs the rewritten tree.
func (p *plan) program(env *cel.Env, tree *cel.Ast) (_ cel.Program, err error) {
	defer func() { // the library builds constant maps here, and panics if a key is bytes
		if r := recover(); r != nil {
			err = fmt.Errorf("a constant or a key in it cannot be used: %.200v", r)
		}
	}()
	return env.Program(tree, cel.CustomDecoratorV2(p.decorate), cel.EvalOptions(cel.OptOptimize))
}

func (p *plan) decorate(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := node.(interpreter.InterpretableCall)
	switch {
	case ok && call.Function() == hookFunction:
		return &hook{call.ID(), call.Args()[0], p.hooks[call.ID()]}, nil
	case ok && call.Function() == overloads.Matches:
		return &matchCall{call.ID(), call.Args()[0], call.Args()[1], p.patterns}, nil
	}
	return node, nil
}
