package condition

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

// A dialect is the version of JSON Schema that a schema names.
type dialect int

const (
	// unstated takes the keywords of every version and of OpenAPI 3.0, as servers mix them.
	unstated dialect = iota
	draft4           // and 3
	draft7           // and 6
	draft2019
	draft2020
)

func dialectOf(root object) dialect {
	switch name, _ := root["$schema"].(string); {
	case strings.Contains(name, "/draft-03"), strings.Contains(name, "/draft-04"):
		return draft4
	case strings.Contains(name, "/draft-0"):
		return draft7
	case strings.Contains(name, "/2019-09"):
		return draft2019
	case strings.Contains(name, "/2020-12"):
		return draft2020
	}
	return unstated
}

func (d dialect) isEarly() bool { return d == draft4 || d == draft7 }

// hasDependency reports whether a keyword for dependencies counts: 2019-09 split the early one in two.
func (d dialect) hasDependency(keyword string) bool {
	return d == unstated || d.isEarly() == (keyword == "dependencies")
}

// readFlag reads a keyword that is true or false in draft 3 or 4, or in OpenAPI 3.0. modernize applies it.
func (c *compiler) readFlag(r *rule, keyword string, value any) error {
	if _, ok := value.(bool); !ok {
		return r.malformed(keyword, "true or false")
	}
	return nil
}

// modernize applies the flags in a schema whose keywords have all been read.
func (r *rule) modernize() {
	r.nullable = r.node["nullable"] == true
	for flag, limit := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if value, given := r.limits[limit]; given && r.node[flag] == true {
			r.limits[flag] = value
		}
	}
	var flagged []string
	for name, property := range r.properties {
		if property.node["required"] == true {
			flagged = append(flagged, name)
		}
	}
	slices.Sort(flagged)
	r.required = append(r.required, flagged...)
}

// exactly returns a number as it was written, or nil for one that is too long for that to be cheap.
func exactly(number any) *big.Rat {
	if f, _ := asFloat(number); math.IsInf(f, 0) {
		return nil
	}
	text := canon.Encode(number)
	if len(text) > 64 {
		return nil
	}
	exact, _ := new(big.Rat).SetString(string(text))
	return exact
}

// compareNumbers orders two numbers. It does not round an integer to do so.
func compareNumbers(m *meter, a, b any) int {
	x, _ := asFloat(a)
	y, _ := asFloat(b)
	if x == y && math.Abs(x) >= 1<<53 {
		m.spend(200)
		if a, b := exactly(a), exactly(b); a != nil && b != nil {
			return a.Cmp(b)
		}
	}
	return cmp.Compare(x, y)
}

// isMultiple divides in decimal, where 19.99 is a multiple of 0.01.
func isMultiple(m *meter, value, divisor any) bool {
	if n, whole := value.(int64); whole {
		if d, whole := divisor.(int64); whole {
			return d != 0 && n%d == 0
		}
	}
	m.spend(200)
	n, d := exactly(value), exactly(divisor)
	return n != nil && d != nil && d.Sign() != 0 && n.Quo(n, d).IsInt()
}
