package condition

import (
	"errors"
	"fmt"
	"math"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// mixed marks the operators that take an int with a double. CEL's own do not,
// and whether a JSON number is one or the other depends on its value.
const mixed = "mixed"

func arithmetic() []cel.EnvOption {
	return []cel.EnvOption{
		operator(operators.Add, concatenate),
		operator(operators.Subtract, traits.Subtractor.Subtract),
		operator(operators.Multiply, traits.Multiplier.Multiply),
		operator(operators.Divide, traits.Divider.Divide),
	}
}

// concatenate adds a and b, and copies them if they are lists. The library
// would link them, so that reading one item took a step for each link.
func concatenate(a traits.Adder, b ref.Val) ref.Val {
	left, isList := a.(traits.Lister)
	if !isList || b.Type() != types.ListType {
		return a.Add(b)
	}
	items := make([]ref.Val, 0, itemsIn(left)+itemsIn(b))
	for _, list := range [...]ref.Val{left, b} {
		eachItem(list, func(item ref.Val) { items = append(items, item) })
	}
	return types.NewRefValList(types.DefaultTypeAdapter, items)
}

func operator[T any](name string, apply func(T, ref.Val) ref.Val) cel.EnvOption {
	promote := func(v, other ref.Val) ref.Val {
		if n, ok := v.(types.Int); ok && other.Type() == types.DoubleType {
			return types.Double(n)
		}
		return v
	}
	return cel.Function(mixed+name, cel.Overload(mixed+name, []*cel.Type{cel.DynType, cel.DynType}, cel.DynType,
		cel.BinaryBinding(func(a, b ref.Val) ref.Val {
			left, ok := promote(a, b).(T)
			if !ok {
				return types.NoSuchOverloadErr()
			}
			result := apply(left, promote(b, a))
			if f, ok := result.(types.Double); ok && (math.IsNaN(float64(f)) || math.IsInf(float64(f), 0)) {
				return types.NewErr("overflow") // or a comparison with it would quietly be false
			}
			return result
		})))
}

func mixNumbers(root ast.Expr) {
	ast.PostOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		switch call := e.AsCall(); call.FunctionName() {
		case operators.Add, operators.Subtract, operators.Multiply, operators.Divide:
			if call.Args()[1].Kind() != ast.ListKind { // as in what map and filter expand to
				e.SetKindCase(factory.NewCall(e.ID(), mixed+call.FunctionName(), call.Args()...))
			}
		}
	}))
}

// A result converts an expression's value. A part that the value holds many
// times is counted each time, as it will be once the caller encodes it.
type result struct {
	*meter
	size int64 // as JSON, at least
}

func (r *result) pay(v ref.Val) {
	text := textOf(v)
	r.spend(4 + length(text)/(4*decodedPerStep))
	r.keep(itemSize)
	r.size += 2 + length(text)
	for i := range len(text) {
		if c := text[i]; c == '"' || c == '\\' || c == '\n' || c == '\r' || c == '\t' {
			r.size++
		} else if c < ' ' {
			r.size += 5
		}
	}
	switch v := v.(type) {
	case types.Int, types.Uint, types.Double:
		var digits [32]byte
		r.size += count(fmt.Append(digits[:0], v.Value())) - 1
	case traits.Mapper:
		r.keep(320)
	}
	if r.size > maxResult {
		r.stop(errResult)
	}
}

func (r *result) toJSON(v ref.Val) (any, error) {
	r.pay(v)
	switch v := v.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.String, types.Int:
		return v.Value(), nil
	case types.Uint:
		if v <= math.MaxInt64 {
			return int64(v), nil
		}
		return uint64(v), nil
	case types.Double:
		if f := float64(v); f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
			return int64(f), nil
		} else if !math.IsNaN(f) && !math.IsInf(f, 0) {
			return f, nil
		}
	case traits.Mapper:
		return r.toObject(v)
	case traits.Lister:
		items := []any{}
		for i := v.Iterator(); i.HasNext() == types.True; {
			item, err := r.toJSON(i.Next())
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
	return nil, fmt.Errorf("it gave a %s that JSON cannot hold", v.Type().TypeName())
}

func (r *result) toObject(m traits.Mapper) (_ any, err error) {
	members := map[string]any{}
	for i := m.Iterator(); i.HasNext() == types.True; {
		key, ok := i.Next().(types.String)
		if !ok {
			return nil, errors.New("it gave a map with a key that is not a string")
		}
		r.pay(key)
		if members[string(key)], err = r.toJSON(m.Get(key)); err != nil {
			return nil, err
		}
	}
	return members, nil
}
