package guess

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const input = `{"type": "object", "required": ["id", "code", "title"], "$defs": {"line": {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}},
	"properties": {"id": {"type": "string"}, "code": {"type": "string", "pattern": "^[A-Z]{3}-\\d+$"}, "title": {"type": "string", "minLength": 20},
		"n": {"type": "integer", "minimum": 1, "maximum": 900}, "rate": {"type": "number"}, "force": {"type": "boolean"}, "to": {"type": "string"},
		"kind": {"enum": ["a", "b", "c"]}, "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}}}}`

// The policy, which the search does not ask about conditions, must agree with each call that it finds.
func TestCallsAreFoundOnBothSidesOfACondition(t *testing.T) {
	for text, refusals := range map[string]int{
		`args.n <= 500`: 1, `args.n > 10 && args.n < 13`: 2, `args.rate < 0.25`: 1, `!args.force`: 1, `args.kind in ["b", "c"]`: 1,
		`args.to.endsWith("@example.test")`: 1, `args.to.matches("^[a-z]+\\.(x|y)$")`: 1, `size(args.title) <= 40`: 1, `!has(args.force)`: 1,
		`args.lines.all(l, l.count <= 5)`: 1, `size(args.lines) < 4`: 1, `args.?to.orValue("") != "root"`: 1, `args.n < 5 || args.kind == "c" && args.force`: 1,
		`args.n <= before.paid - before.refunded`: 1, `before.owner == actor.attrs.customer`: 1, `"admin" in actor.attrs`: 1,
		`(before.status == "open" && args.kind == "c") && actor.name == "ann" && actor.tenant == "acme" && actor.attrs.role == "clerk" && args.id.startsWith("o-")`: 6,
		`args.n <= 900`: 0, `args.n >= 1`: 0,
	} {
		spec := &contract.Tool{Name: "t", Input: json.RawMessage(input), Allow: text, Approve: "false", Observe: &contract.Step{Tool: "get", Args: `{"id": args.id}`}}
		c := &contract.Contract{Tools: []*contract.Tool{{Name: "get", Read: true}, spec}}
		calls, err := New(c, spec)
		if err != nil {
			t.Fatal(text, err)
		}
		rules, _ := policy.Compile(c, spec, spec.Input, nil)
		judge := func(call Call) string {
			args := call["args"].(object)
			if d := rules.Admit(args); !d.Allowed() {
				return d.Reason
			}
			return rules.Judge(policy.Facts{Args: args, Before: call["before"], Actor: call.Actor()}).Reason
		}
		allowed, found := calls.Allowed(nil)
		refused := calls.Refused(allowed)
		if !found || judge(allowed) != "allowed by tools.t" || len(refused) != refusals {
			t.Errorf("%s: allowed %v (%s), and refused %v", text, allowed, judge(allowed), refused)
		}
		for _, call := range refused {
			if judge(call) != "tools.t.allow is false: "+text {
				t.Errorf("%s: %v: %s", text, call, judge(call))
			}
		}
	}
}

func TestAConditionIsSplitOnlyWhereEachPartMustHold(t *testing.T) {
	for text, want := range map[string][]string{
		`a && (b && c)`: {"a", "b", "c"}, `(a || b) && f(c && d)`: {"a || b", "f(c && d)"}, `a && b || c`: {"a && b || c"},
		`a ? b : c && d`: {"a ? b : c && d"}, `a.?b == "&&" && c`: {`a.?b == "&&"`, "c"}, `(a) == (b)`: {"(a) == (b)"},
	} {
		if got := conjuncts(text); !slices.Equal(got, want) {
			t.Errorf("%s: %q", text, got)
		}
	}
}
