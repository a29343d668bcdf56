package shop

import (
	"errors"
	"go/constant"
	"go/token"
	"go/types"
	"math"
	"regexp"
	"strconv"
)

var (
	arithmetic = regexp.MustCompile(`^[0-9+\-*/(). ]{1,1000}$`)
	number     = regexp.MustCompile(`[0-9.]+`)
	notAGoSum  = regexp.MustCompile(`//|/\*`) // Go would read a comment
)

// calculate has Go's type checker fold the sum as a constant. With each number a float, 1/2 is not 0.
func calculate(_ *till, a arguments) (any, error) {
	if !arithmetic.MatchString(a.Expression) || notAGoSum.MatchString(a.Expression) {
		return nil, errors.New("a sum has only numbers, + - * / and parentheses")
	}
	folded, err := types.Eval(token.NewFileSet(), nil, token.NoPos, number.ReplaceAllString(a.Expression, "${0}e0"))
	if err != nil || folded.Value == nil {
		return nil, errors.New("the sum cannot be worked out")
	}
	value, _ := constant.Float64Val(folded.Value)
	if math.IsInf(cents(value), 0) {
		return nil, errors.New("the sum is too large")
	}
	return strconv.FormatFloat(cents(value), 'f', -1, 64), nil
}
