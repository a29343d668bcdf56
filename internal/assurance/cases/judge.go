package cases

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/actions/usage"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// anyArguments stands for the schema of a tool that this machine has not seen.
const anyArguments = `{"type": "object", "additionalProperties": true}`

// otherRuns is the run that has spent the rest of a tenant's day.
const otherRuns = "000000000000"

func encode(value any) json.RawMessage { return canon.Encode(value) }

// A Judge decides cases under one contract, one at a time.
type Judge struct {
	contract *contract.Contract
	// Unseen lists the tools whose schemas are not known here, and whose arguments are thus not checked.
	Unseen []string

	dir     string
	store   *store.Store
	gates   *gate.Registry
	gateway *toolcall.Gateway
	state   json.RawMessage // of the case in hand
}

// NewJudge takes each tool's schemas from definitions, or else from what known has pinned under the service's name. The caller closes it.
func NewJudge(c *contract.Contract, definitions []Definition, known *store.Store, service string) (j *Judge, err error) {
	j = &Judge{contract: withoutEffects(c)}
	offers := map[string]map[string]target.Definition{}
	for _, t := range j.contract.Tools {
		d, err := j.definitionOf(t, definitions, known, service)
		if err != nil {
			return nil, err
		}
		offers[t.Target] = contract.Overlaid(offers[t.Target], map[string]target.Definition{t.Upstream: d})
	}
	if j.dir, err = os.MkdirTemp("", "cordon-test-"); err != nil {
		return nil, err
	} else if j.store, err = store.OpenAt(j.dir, ""); err == nil {
		err = j.store.UpdateNoSync(func(tx *store.Tx) error {
			return tx.CreateRun(store.Run{ID: otherRuns, Kind: store.Grant, Started: time.Now()})
		})
	}
	if err == nil {
		j.gates, err = gate.NewRegistry(j.store)
	}
	if err == nil {
		j.gateway = toolcall.New(toolcall.Options{Store: j.store, Gates: j.gates, Service: "test", Granted: true, Notify: func(string) {}})
		err = j.gateway.Load(j.contract, "", func(t *contract.Target, _ toolcall.Owner) (target.Target, error) {
			return standIn{j, offers[t.Name]}, nil
		}, true)
	}
	if err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

// withoutEffects returns a copy whose writes are decided and not sent, so that nothing waits to read one back.
func withoutEffects(c *contract.Contract) *contract.Contract {
	copied := *c
	copied.Targets, copied.Tools = nil, nil
	for _, t := range c.Tools {
		copied.Tools = append(copied.Tools, new(*t))
	}
	for _, t := range c.Targets {
		t := *t
		t.Shadow, t.Lag, t.Instance = true, 0, contract.Shared
		if t.Kind == contract.AdapterTarget { // it has no tenants to be given
			t.Kind = contract.MCPTarget
		}
		copied.Targets = append(copied.Targets, &t)
	}
	return &copied
}

// definitionOf gives no digest, so that no pin is held against it.
func (j *Judge) definitionOf(t *contract.Tool, given []Definition, known *store.Store, service string) (d target.Definition, err error) {
	d.Name = t.Upstream
	if i := slices.IndexFunc(given, func(d Definition) bool { return d.Target == t.Target && d.Name == t.Upstream }); i >= 0 {
		d.Input, d.Output = given[i].Input, given[i].Output
		return d, nil
	}
	pin, found, err := toolcall.StoredPin(known, service, t)
	d.Input, d.Output = pin.Input, pin.Output
	if !found && t.Input == nil && j.contract.Target(t.Target).Kind != contract.HTTPTarget {
		t.Input, j.Unseen = json.RawMessage(anyArguments), append(j.Unseen, t.Name)
	}
	return d, err
}

// Close removes its store.
func (j *Judge) Close() {
	if j.gateway != nil {
		j.gateway.Close()
	}
	if j.gates != nil {
		j.gates.Close()
	}
	if j.store != nil {
		_ = j.store.Close()
	}
	_ = os.RemoveAll(j.dir) // it is in the folder for temporary files
}

// A standIn answers every read with the state of the case.
type standIn struct {
	judge *Judge
	tools map[string]target.Definition
}

func (s standIn) Tools(context.Context, time.Time) (map[string]target.Definition, error) {
	return s.tools, nil
}

func (s standIn) Call(context.Context, target.Call) (target.Answer, error) {
	if s.judge.state == nil {
		return target.Answer{}, &target.NotSent{Err: errNoState}
	}
	return target.Answer{Value: s.judge.state}, nil
}

func (standIn) Close() {}

// These say that a case lacks what its decision rests on.
var (
	errNoState = errors.New("its tool observes the target, and no state is given")
	errNoBody  = errors.New("its rule reads GraphQL, and no body is given")
	errOpaque  = errors.New("its rule asks GitHub whose repository the request is for")
)

// Decide returns an error if the case cannot be decided.
func (j *Judge) Decide(c Case) (Decision, error) {
	for _, unit := range slices.Concat(slices.Collect(maps.Keys(c.Spent)), slices.Collect(maps.Keys(c.SpentToday)), slices.Collect(maps.Keys(c.Expect.Cost))) {
		if _, known := j.contract.Budgets[unit]; !known && unit != contract.Actions {
			return Decision{}, fmt.Errorf("the contract has no unit %.80q", unit)
		}
	}
	if c.Tool == "" {
		return j.decideRequest(c)
	}
	run, err := j.openRun(c)
	if err != nil {
		return Decision{}, err
	}
	session, release, err := j.gateway.Session(run)
	if err != nil {
		return Decision{}, err
	}
	defer release()
	t := j.contract.Tool(c.Tool)
	j.state = c.State
	if t != nil && t.Observe == nil && c.State != nil {
		return Decision{}, errors.New("a state is given, and its tool observes none")
	}
	a, _, err := session.Call(context.Background(), toolcall.Request{Tool: c.Tool, Args: c.Args, Key: rand.Text()})
	if err != nil {
		return Decision{}, err
	}
	d := Decision{Verdict: policy.Allow.String(), Cost: maps.Clone(a.Charges)}
	switch {
	case a.Status == store.Pending:
		d.Verdict = policy.Ask.String()
	case a.Status != store.Rejected:
	case a.Code == string(policy.Unavailable) && c.State == nil && t != nil && t.Observe != nil:
		return Decision{}, errNoState
	case a.Code == string(policy.Unavailable):
		return Decision{}, errors.New(a.Message)
	default:
		d = Decision{Verdict: policy.Deny.String(), Code: policy.Code(a.Code), Reason: a.Message, Cost: d.Cost}
	}
	return d, nil
}

// openRun returns a new run that has spent what the case says, in a tenant that has too. No case bears on another.
func (j *Judge) openRun(c Case) (string, error) {
	now := time.Now()
	r := store.Run{
		ID: store.NewRunID(), Kind: store.Grant, State: store.Granted, Started: now, Expires: now.Add(time.Hour),
		Actor: c.Actor.Name, Tenant: cmp.Or(c.Actor.Tenant, store.DefaultTenant), Attrs: c.Actor.Attrs,
	}
	return r.ID, j.store.UpdateNoSync(func(tx *store.Tx) error {
		err := tx.CreateRun(r)
		for unit := range j.contract.Budgets {
			_, today, failure := tx.Spent(r.ID, r.Tenant, unit, now)
			others := max(c.SpentToday[unit], c.Spent[unit]) - c.Spent[unit] - today
			err = errors.Join(err, failure, tx.Spend(otherRuns, r.Tenant, unit, others, now), tx.Spend(r.ID, r.Tenant, unit, c.Spent[unit], now))
		}
		return err
	})
}

func (j *Judge) decideRequest(c Case) (_ Decision, lacks error) {
	network, s := &j.contract.Network, c.Request
	kind := gate.Kind(gate.Connect{Network: network, Endpoint: s.Endpoint})
	if s.HTTP != nil && kind.Decide().Allowed() {
		request := *s.HTTP
		request.GraphQL = func() (word string) {
			word, lacks = graphQL(c.Body)
			return word
		}
		kind = gate.Request{Network: network, Endpoint: s.Endpoint, HTTP: request}
	}
	d := kind.Decide()
	if budget, counts := j.contract.Budgets[contract.Tokens]; counts && s.HTTP != nil && d.Verdict != policy.Deny {
		if left := judgeTokens(c, budget); !left.Allowed() {
			d = left
		}
	}
	if d.Verdict == policy.Deny {
		return Decision{Verdict: d.Verdict.String(), Code: d.Code, Reason: d.Reason}, lacks
	}
	return Decision{Verdict: d.Verdict.String()}, lacks
}

// judgeTokens holds a request against a budget of tokens.
func judgeTokens(c Case, budget contract.Budget) policy.Decision {
	s, spent := c.Request, c.Spent[contract.Tokens]
	kind := usage.KindOf(usage.IsProvider(s.Endpoint.Host.String()), s.HTTP.Method, s.HTTP.Path)
	estimate, _ := usage.Read(kind, strings.NewReader(*cmp.Or(c.Body, new(""))))
	switch {
	case kind == usage.Free:
		return policy.Allowing("budgets.tokens")
	case kind == usage.Uncounted || estimate.Background:
		return policy.Uncounted("this kind of request")
	}
	return policy.HasLeft(contract.Tokens, budget, spent, max(spent, c.SpentToday[contract.Tokens]))
}

func graphQL(body *string) (string, error) {
	if body == nil {
		return "", errNoBody
	}
	switch request := policy.ReadGraphQL([]byte(*body)); {
	case request.Query:
		return contract.GraphQLQuery, nil
	case request.Node != "":
		return "", errOpaque
	}
	return "", nil
}
