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
		operator(operators.Add, traits.Adder.Add),
		operator(operators.Subtract, traits.Subtractor.Subtract),
		operator(operators.Multiply, traits.Multiplier.Multiply),
		operator(operators.Divide, traits.Divider.Divide),
	}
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
				e.SetKindCase(ast.NewExprFactory().NewCall(e.ID(), mixed+call.FunctionName(), call.Args()...))
			}
		}
	}))
}

func toJSON(v ref.Val) (any, error) {
	switch v := v.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.String, types.Int:
		return v.Value(), nil
	case types.Uint:
		if v <= math.MaxInt64 {
			return int64(v), nil
		}
	case types.Double:
		if f := float64(v); f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
			return int64(f), nil
		} else if !math.IsNaN(f) && !math.IsInf(f, 0) {
			return f, nil
		}
	case traits.Mapper:
		return toObject(v)
	case traits.Lister:
		items := []any{}
		for i := v.Iterator(); i.HasNext() == types.True; {
			item, err := toJSON(i.Next())
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
	return nil, fmt.Errorf("it gave a %s that JSON cannot hold", v.Type().TypeName())
}

func toObject(m traits.Mapper) (_ any, err error) {
	members := map[string]any{}
	for i := m.Iterator(); i.HasNext() == types.True; {
		key, ok := i.Next().(types.String)
		if !ok {
			return nil, errors.New("it gave a map with a key that is not a string")
		}
		if members[string(key)], err = toJSON(m.Get(key)); err != nil {
			return nil, err
		}
	}
	return members, nil
}
