// Package guess makes up calls of a tool: one that its rules allow, and ones that only a given condition stops.
//
// It searches among the values that the conditions and schemas spell out, the same way each time. What it
// finds shows nothing until a gate has been seen to agree, and a call that it does not find may still exist.
package guess

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// steps bounds one search.
const steps = 6000

// AnyArguments stands for a schema that only the target has.
const AnyArguments = `{"type":"object","additionalProperties":true}`

// ActorName is that of an actor whose name no condition reads.
const ActorName = "cordon-probe"

// tenant is the one that every store has.
const tenant = "default"

type object = map[string]any

// A Call has args, before and actor, as conditions see them.
type Call object

// Args returns the arguments as JSON.
func (c Call) Args() json.RawMessage { return canon.Encode(c["args"]) }

// Before returns the observed state as JSON.
func (c Call) Before() json.RawMessage { return canon.Encode(c["before"]) }

// Actor returns who makes the call.
func (c Call) Actor() (actor proof.Actor) {
	_ = json.Unmarshal(canon.Encode(c["actor"]), &actor) // one that is malformed has no name
	return actor
}

// With returns the call with the variables that given has.
func (c Call) With(given Call) Call {
	c = maps.Clone(c)
	maps.Copy(c, given)
	return c
}

// A Tool is what is needed to make up one tool's calls.
type Tool struct {
	rules, observed *policy.Rules
	state           *condition.Schema
	allow, approve  test
	budgets         map[string]contract.Budget
	schemas         map[string]schema // by variable
	slots           [][]string        // the values that are varied, each from its variable
	pool            *pool
}

// New prepares a tool of c.
func New(c *contract.Contract, spec *contract.Tool) (t *Tool, err error) {
	t = &Tool{budgets: c.Budgets, pool: newPool(c, spec)}
	var output json.RawMessage
	if spec.Observe != nil {
		observed := withInput(c.Tool(spec.Observe.Tool))
		output = observed.Output
		if t.observed, err = policy.Compile(c, observed, observed.Input, nil); err != nil {
			return nil, err
		}
	}
	spec = withInput(spec)
	t.schemas = map[string]schema{"args": parseSchema(spec.Input, spec.URLs), "before": parseSchema(output, nil), "actor": parseSchema([]byte(actorSchema), nil)}
	if t.rules, err = policy.Compile(c, spec, spec.Input, output); err != nil {
		return nil, err
	} else if t.state, err = condition.ParseSchema(output); err != nil {
		return nil, err
	}
	compiled, err := spec.Compile(nil, nil)
	if err != nil {
		return nil, err
	}
	t.allow, t.approve = newTest(spec.Allow, compiled["allow"], true), newTest(spec.Approve, compiled["approve"], !spec.Read)
	if c.NeedsApproval(spec) {
		t.approve = test{otherwise: true}
	}
	for _, key := range slices.Sorted(maps.Keys(compiled)) {
		if key == "allow" || key == "approve" || key == "observe.args" || strings.HasPrefix(key, "cost.") {
			t.slots = append(t.slots, reads(compiled[key])...)
		}
	}
	return t, nil
}

func withInput(spec *contract.Tool) *contract.Tool {
	own := *spec
	if own.Input == nil && own.Method == "" {
		own.Input = json.RawMessage(AnyArguments)
	}
	return &own
}

const actorSchema = `{"type": "object", "required": ["name", "tenant", "attrs"], "properties": {
	"name": {"type": "string", "default": "` + ActorName + `"}, "tenant": {"type": "string", "default": "` + tenant + `"},
	"attrs": {"type": "object", "additionalProperties": {"type": "string"}}}}`

var (
	actorName  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.@+-]{0,63}$`) })
	tenantName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`) })
)

// costs returns what a call would spend, or nil if something other than a condition or a budget would refuse it.
func (t *Tool) costs(c Call) map[string]int64 {
	args, _ := c["args"].(object)
	f := policy.Facts{Args: args, Before: c["before"], Actor: c.Actor()}
	if args == nil || !actorName().MatchString(f.Actor.Name) || !tenantName().MatchString(f.Actor.Tenant) || !t.rules.Admit(args).Allowed() {
		return nil
	} else if t.observed != nil {
		asked, err := t.rules.ObserveArgs(f)
		if err != nil || !t.observed.Admit(asked).Allowed() || t.state != nil && t.state.Validate(f.Before) != nil {
			return nil
		}
	}
	costs, _ := t.rules.Cost(f)
	return costs
}

func (t *Tool) affordable(costs map[string]int64) bool {
	for unit, amount := range costs {
		b := t.budgets[unit]
		if most := contract.Lowest(b.PerAction, contract.Lowest(b.PerRun, b.PerDay)); most != nil && amount > *most {
			return false
		}
	}
	return true
}

// A goal gives a call points for coming near, and says whether it is what was sought.
type goal func(c Call, costs map[string]int64) (points int, reached bool)

// permitted is for a call that allow lets through, and that meets more.
func (t *Tool) permitted(more goal) goal {
	return func(c Call, costs map[string]int64) (int, bool) {
		points, reached := more(c, costs)
		return points + t.allow.count(c), reached && t.allow.gives(c, true) && (t.approve.gives(c, true) || t.approve.gives(c, false))
	}
}

// search changes a few values at a time, and keeps each change that loses no point.
func (t *Tool) search(from Call, slots [][]string, g goal) (Call, bool) {
	random, best := rand.New(rand.NewPCG(1, 1)), -1 //nolint:gosec // so that each certification tries the same
	for step, c, next := 0, from, from; step < steps; step++ {
		points, reached := -1, false
		if costs := t.costs(next); costs != nil {
			points, reached = g(next, costs)
		}
		if reached {
			return t.tidy(next, from, slots, g), true
		} else if len(slots) == 0 {
			break
		} else if points >= best {
			c, best = next, points
		}
		next = c
		for range 1 + random.IntN(1+min(step/200, 2)) {
			slot := slots[random.IntN(len(slots))]
			next = next.set(slot, t.pool.draw(random, t.schemas[slot[0]].at(slot[1:]), len(slot) > 1))
		}
	}
	return from, false
}

// tidy takes back each change that the goal does not need.
func (t *Tool) tidy(c, from Call, slots [][]string, g goal) Call {
	for _, slot := range slots {
		was, found := condition.Lookup(object(from), slot)
		if !found {
			was = absent{}
		}
		next := c.set(slot, was)
		if costs := t.costs(next); costs == nil {
			continue
		} else if _, reached := g(next, costs); reached {
			c = next
		}
	}
	return c
}

// Plain returns a call with each value that is required or that a rule reads, and with what given has.
func (t *Tool) Plain(given Call) Call {
	c := Call{}
	for variable, s := range t.schemas {
		c[variable] = t.pool.plain(s, object{}, 0)
	}
	for _, slot := range t.slots {
		if _, found := condition.Lookup(object(c), slot); !found {
			c = c.set(slot, t.pool.plain(t.schemas[slot[0]].at(slot[1:]), "probe", 0))
		}
	}
	return c.With(given)
}

// Allowed returns a call that the rules allow and the budgets can pay for, perhaps after an approval. It keeps what given has.
func (t *Tool) Allowed(given Call) (Call, bool) {
	c, slots := t.Plain(given), slices.Clone(t.slots)
	if t.costs(c) == nil {
		for _, name := range t.schemas["args"].required() {
			slots = append(slots, []string{"args", name})
		}
	}
	slots = slices.DeleteFunc(slots, func(slot []string) bool { return given[slot[0]] != nil })
	return t.search(c, slots, t.permitted(func(_ Call, costs map[string]int64) (int, bool) { return 0, t.affordable(costs) }))
}

// Refusing reports whether allow can be false at all, as far as its text shows.
func (t *Tool) Refusing() bool { return t.allow.varies() }

// Refused returns calls near allowed that fit the schemas, and for which allow is false: if it can, one for each part of an a && b.
func (t *Tool) Refused(allowed Call) (all []Call) {
	for _, part := range t.allow.parts {
		c, found := t.search(allowed, reads(part), func(c Call, _ map[string]int64) (int, bool) {
			return 0, gives(part, c, false) && t.allow.count(c) == len(t.allow.parts)-1
		})
		if found {
			all = append(all, c)
		}
	}
	if len(all) > 0 {
		return all
	} else if c, found := t.search(allowed, t.slots, func(c Call, _ map[string]int64) (int, bool) { return 0, t.allow.gives(c, false) }); found {
		return []Call{c}
	}
	return nil
}

// Asks reports whether a call needs an approval.
func (t *Tool) Asks(c Call) bool { return t.approve.gives(c, true) }

// Asking reports whether that depends on the call.
func (t *Tool) Asking() bool { return t.approve.varies() }

// Approval returns a call near allowed that needs an approval, or one that needs none.
func (t *Tool) Approval(allowed Call, needed bool) (Call, bool) {
	if !t.Asking() {
		return allowed, t.Asks(allowed) == needed
	}
	return t.search(allowed, t.slots, t.permitted(func(c Call, _ map[string]int64) (points int, _ bool) {
		if needed {
			points = t.approve.count(c)
		}
		return points, t.Asks(c) == needed
	}))
}

// Costing returns a call near allowed, of the same tenant, that the conditions allow and that costs more than some amount.
func (t *Tool) Costing(allowed Call, unit string, over int64) (Call, bool) {
	return t.search(allowed, t.slots, t.permitted(func(c Call, costs map[string]int64) (int, bool) {
		return 0, c.Actor().Tenant == allowed.Actor().Tenant && (costs[unit] > over || unit == contract.Actions)
	}))
}

// Differences returns the variables in which a call is unlike another, with its arguments in any case.
func (c Call) Differences(other Call) string {
	text := string(c.Args())
	for _, variable := range []string{"before", "actor"} {
		if own := canon.Encode(c[variable]); string(own) != string(canon.Encode(other[variable])) {
			text += ", " + variable + " " + string(own)
		}
	}
	return text
}

// absent is drawn in place of a value, to leave a field out.
type absent struct{}

// set returns a copy of the call with a value at path.
func (c Call) set(path []string, value any) Call { return setIn(object(c), path, value) }

func setIn(in any, path []string, value any) object {
	old, _ := in.(object)
	changed := object{}
	maps.Copy(changed, old)
	if len(path) > 1 {
		value = setIn(old[path[0]], path[1:], value)
	}
	changed[path[0]] = value
	if _, gone := value.(absent); gone {
		delete(changed, path[0])
	}
	return changed
}
