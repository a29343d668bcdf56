package condition

import (
	"cmp"
	"math/bits"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// An evaluation is the state of one run of an expression. CEL looks variables
// up in it, and hooks find it there under evaluationName.
type evaluation struct {
	*meter
	vars     Vars
	slots    []ref.Val           // see plan
	patterns map[string]*pattern // those that came from values
}

const evaluationName = "@evaluation"

func (e *evaluation) Parent() interpreter.Activation { return nil }

func (e *evaluation) ResolveName(name string) (any, bool) {
	if name == evaluationName {
		return e, true
	}
	v, found := e.vars[name]
	return v, found
}

func evaluationOf(frame *interpreter.ExecutionFrame) *evaluation {
	e, _ := frame.ResolveName(evaluationName)
	return e.(*evaluation)
}

// A hook passes the value of a node through a function.
type hook struct {
	id    int64
	inner interpreter.InterpretableV2
	pass  hookFunc
}

type hookFunc func(*evaluation, ref.Val) ref.Val

func (h *hook) ID() int64 { return h.id }

func (h *hook) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, h.Exec)
}

func (h *hook) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	return h.pass(evaluationOf(frame), h.inner.Exec(frame))
}

// inOrder gives a loop over a map its keys in order. In Go's random order, a
// loop that ends early would pass a limit on some runs and not on others.
func inOrder(e *evaluation, v ref.Val) ref.Val {
	members, ok := v.(traits.Mapper)
	if !ok {
		return v
	}
	n := int64(members.Size().(types.Int))
	rounds := int64(bits.Len64(uint64(n)))
	e.keep(itemSize * n)
	e.spend(8 + n*(2+3*rounds))
	keys := make([]ref.Val, 0, n)
	for i := members.Iterator(); i.HasNext() == types.True; {
		key := i.Next()
		e.spend(rounds * bytesIn(key) / copiedPerStep)
		keys = append(keys, key)
	}
	slices.SortFunc(keys, compareKeys)
	return types.NewRefValList(types.DefaultTypeAdapter, keys)
}

func compareKeys(a, b ref.Val) int {
	if ordered, ok := a.(traits.Comparer); ok && a.Type() == b.Type() {
		order, _ := ordered.Compare(b).(types.Int)
		return int(order)
	}
	return cmp.Compare(a.Type().TypeName(), b.Type().TypeName())
}

// A matchCall stands in for CEL's matches, which would compile a pattern that
// comes from a value anew on each call.
type matchCall struct {
	id            int64
	text, pattern interpreter.InterpretableV2
	literals      map[string]*pattern
}

func (c *matchCall) ID() int64 { return c.id }

func (c *matchCall) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, c.Exec)
}

func (c *matchCall) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	var args [2]string
	for i, node := range [...]interpreter.InterpretableV2{c.text, c.pattern} {
		v := node.Exec(frame)
		if v.Type() != types.StringType {
			return types.MaybeNoSuchOverloadErr(v)
		}
		args[i] = textOf(v)
	}
	e := evaluationOf(frame)
	text, source := args[0], args[1]
	e.spend(length(source) / copiedPerStep)
	p := cmp.Or(c.literals[source], e.patterns[source])
	if p == nil {
		var err error
		if p, err = compilePattern(e.meter, source); err != nil {
			return types.NewErr("invalid pattern")
		}
		if e.patterns == nil {
			e.patterns = map[string]*pattern{}
		}
		e.patterns[source] = p
	}
	return types.Bool(p.matches(e.meter, text))
}
