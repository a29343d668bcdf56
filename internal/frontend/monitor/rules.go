package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const maxRules = 100

// The words of a rules file: what is counted, for whom, and what is then done.
const (
	countRefusals = "refusals"
	countActions  = "actions"
	countSpending = "spending"
	countFailures = "failures"

	perRun    = "run"
	perTenant = "tenant"
	perAll    = "all"

	thenPause  = "pause"
	thenRevoke = "revoke"
)

// A Rule stops whoever goes over a count within a time.
type Rule struct {
	Name   string
	Count  string
	Unit   string        // of spending
	Codes  []policy.Code // of refusals; nil is any
	Over   int64
	Within time.Duration
	Per    string
	Then   string
}

// LoadRules reads a rules file. A mistake in it is a *contract.Error.
func LoadRules(path string) (rules []Rule, err error) {
	text, err := contractfile.ReadText(path)
	if err != nil {
		return nil, err
	}
	root := contractfile.ParseDocument(path, text)
	root.Keys("version", "rules")
	root.Get("version").Require(root.Get("version").Text() == "1", "is not one that this release reads", "write version: 1")
	for _, v := range root.Get("rules").Items() {
		r := parseRule(v)
		v.Get("name").Require(!slices.ContainsFunc(rules, func(o Rule) bool { return o.Name == r.Name }), "is that of an earlier rule", "rename one of them")
		rules = append(rules, r)
	}
	root.Get("rules").Require(len(rules) > 0 && len(rules) <= maxRules, fmt.Sprintf("needs 1 to %d entries", maxRules),
		"write it like this: [{name: probing, count: refusals, over: 20, within: 1m, then: pause}]")
	return rules, root.Err()
}

func parseRule(v contractfile.Value) Rule {
	v.Keys("name", "count", "unit", "codes", "over", "within", "per", "then")
	r := Rule{
		Name: v.Get("name").Text(), Count: oneOf(v.Get("count"), countRefusals, countActions, countSpending, countFailures),
		Within: v.Get("within").Duration(0), Per: perRun, Then: oneOf(v.Get("then"), thenPause, thenRevoke),
	}
	v.Get("name").Require(contract.IsLabel(r.Name), "cannot be a rule's name", contract.LabelHint)
	v.Get("within").Require(r.Within > 0, "is missing", "add it, such as within: 1m")
	over, err := strconv.ParseUint(v.Get("over").Text(), 10, 53)
	v.Get("over").Require(err == nil, "is not a whole number of zero or more", "write it in plain digits")
	r.Over = int64(over)
	if v.Get("per").Given() {
		r.Per = oneOf(v.Get("per"), perRun, perTenant, perAll)
	}
	v.Get("then").Require(r.Then != thenRevoke || r.Per == perRun, "can revoke only a run", "write per: run, or then: pause")
	if r.Count == countSpending {
		r.Unit = v.Get("unit").Text()
	}
	v.Get("unit").Require(!v.Get("unit").Given() || r.Unit != "", "is for count: spending, and names one of the contract's budgets", "remove it, or name one")
	for _, code := range v.Get("codes").Items() {
		r.Codes = append(r.Codes, oneOf(code, policy.Codes...))
	}
	v.Get("codes").Require(!v.Get("codes").Given() || r.Count == countRefusals && r.Codes != nil, "is for count: refusals, and needs an entry", "remove it to count all")
	return r
}

func oneOf[T ~string](v contractfile.Value, choices ...T) T {
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	v.Require(slices.Contains(words, v.Text()), fmt.Sprintf("cannot be %.40q", v.Text()), contract.Suggest(v.Text(), words))
	return T(v.Text())
}

// An event is as much of a line of /v1/events as the rules look at.
type event struct {
	Cursor, Run, Root, Tenant           string
	Time                                time.Time
	Kind, Type, Decision, Code, Outcome string
	Detail                              struct{ Count, Cost, Unit, Input, Output any } // other kinds may use these names otherwise

	Message string // of the refusal that ends a stream, which has no cursor
}

// byOperator lists the types of action in a run's log that are no doing of its agent's.
var byOperator = []string{gate.TypeAllow, gate.TypeVerify, gate.TypePromote, gate.TypeUndo}

// whileStopped lists the refusals that a stop itself causes. Counting them would stop a run again as soon as it was resumed.
var whileStopped = []policy.Code{policy.GlobalKillSwitch, policy.TenantKillSwitch, policy.RunPaused, policy.Revoked}

var failures = []store.Status{store.NoEffect, store.Mismatch, store.RolledBack, store.RollbackFailed, store.Unknown}

// amount returns what an event adds to the rule's count.
func (r Rule) amount(e *event) int64 {
	allowed := e.Kind == proof.KindAction && e.Decision == policy.Allow.String()
	switch {
	case e.Run == store.SiteLog || slices.Contains(byOperator, e.Type):
	case r.Count == countRefusals && r.coversCode(policy.Code(e.Code)):
		return refusalsIn(e)
	case r.Count == countSpending && e.Kind == proof.KindSpend && e.Detail.Unit == r.Unit:
		return wholeNumber(e.Detail.Input) + wholeNumber(e.Detail.Output)
	case r.Count == countSpending && allowed:
		cost, _ := e.Detail.Cost.(map[string]any)
		return wholeNumber(cost[r.Unit])
	case r.Count == countActions && allowed,
		r.Count == countFailures && e.Kind == proof.KindOutcome && slices.Contains(failures, store.Status(e.Outcome)):
		return 1
	}
	return 0
}

func (r Rule) coversCode(code policy.Code) bool {
	if r.Codes == nil {
		return !slices.Contains(whileStopped, code)
	}
	return slices.Contains(r.Codes, code)
}

func refusalsIn(e *event) int64 {
	switch {
	case e.Kind == proof.KindRepeated && e.Type != proof.KindLookup:
		return wholeNumber(e.Detail.Count)
	case e.Kind == proof.KindAction && e.Decision == policy.Deny.String(), e.Kind == proof.KindOutcome && e.Outcome == string(store.Rejected):
		return 1
	}
	return 0
}

// wholeNumber is at most one over the highest Over, so that no sum overflows.
func wholeNumber(value any) int64 {
	n, _ := value.(float64)
	return int64(min(max(n, 0), 1<<53))
}

// subject returns whom an event counts against, as a pause names that. It reports false if that is nobody.
func (r Rule) subject(e *event) (_ store.Pause, counts bool) {
	switch r.Per {
	case perRun:
		return store.Pause{Run: cmp.Or(e.Root, e.Run)}, true // or an agent could spread it over sub-agents
	case perTenant:
		return store.Pause{Tenant: e.Tenant}, e.Tenant != ""
	}
	return store.Pause{}, true
}

// reason is what the log says of a stop.
func (r Rule) reason(total int64) string {
	return fmt.Sprintf("the monitor's rule %s: %d %.100s within %s, which is over %d", r.Name, total, cmp.Or(r.Unit, r.Count), r.Within, r.Over)
}

// key names a rule's count for a subject. The count outlasts a change to the limit, and not to what is counted.
func (r Rule) key(subject store.Pause) string {
	return fmt.Sprintf("%s %s %q %v %s", r.Name, r.Count, r.Unit, r.Codes, subject.Name())
}
