package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

var errBoom = errors.New("boom")

// A journal is a Recorder that also notes the steps of actions, in one order.
type journal struct {
	mu       sync.Mutex
	lines    []string
	events   []proof.Event
	err      error
	onRecord func(proof.Event) error
}

func (j *journal) Append(e proof.Event) error { return j.record("append", e) }
func (j *journal) Commit(e proof.Event) error { return j.record("commit", e) }
func (j *journal) Err() error                 { return j.err }

func (j *journal) Conceal(text string) string { return text }

func (j *journal) Draft(e proof.Event) (store.Draft, error) { return new(store.Log).Draft(e) }

func (j *journal) record(how string, e proof.Event) error {
	if _, err := e.Draft(); err != nil {
		return err
	}
	if j.onRecord != nil && j.err == nil {
		if err := j.onRecord(e); err != nil {
			j.err = err
		}
	}
	if j.err != nil {
		return j.err
	}
	j.note(how + "(" + strings.Join(strings.Fields(e.Decision+" "+e.Code+" "+e.Outcome), ",") + ")")
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, e)
	return nil
}

func (j *journal) note(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) String() string { return strings.Join(j.lines, " ") }

// A stub is a connection whose decision the test chooses.
type stub func() policy.Decision

func (k stub) Decide() policy.Decision { return k() }
func (stub) actionType() string        { return TypeConnect }

// stand has a gate rely on a standing, and never read another.
func stand(g *Gate, s store.AuthorityState) {
	g.known.Store(&knownStanding{s, g.registry.store.Peers.ChangeToken(), time.Now().AddDate(100, 0, 0)})
}

func setUp(t *testing.T) (*Gate, *journal, Action) {
	s, err := store.OpenAt(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	j := &journal{}
	g := newGate(&Registry{store: s}, Identity{Run: "run", Actor: proof.Actor{Name: "ann"}, ContractDigest: "sha256:0", Confined: true}, j)
	stand(g, store.AuthorityState{})
	return g, j, Action{
		By: Agent(), Resource: "a.test:443",
		Kind:       stub(func() policy.Decision { j.note("policy"); return policy.Allowing("rule") }),
		Observe:    func(context.Context) error { j.note("observe"); return nil },
		Conditions: func() policy.Decision { j.note("conditions"); return policy.Allowing("state") },
		Act:        func(context.Context, Permit) (string, error) { j.note("act"); return "", nil },
	}
}

func always(d policy.Decision) stub { return func() policy.Decision { return d } }

func TestOrderAndRecords(t *testing.T) {
	const checks = "policy observe conditions "
	failOn := func(kind string) func(proof.Event) error {
		return func(e proof.Event) error { return map[string]error{kind: errBoom}[e.Kind] }
	}
	for name, c := range map[string]struct {
		change func(*Gate, *journal, *Action)
		want   string
		code   policy.Code
		cause  error
	}{
		"allowed":           {func(*Gate, *journal, *Action) {}, checks + "append(allow,admitted) act", "", nil},
		"durable":           {func(_ *Gate, _ *journal, a *Action) { a.Durable = true }, checks + "commit(allow,admitted) act commit(executed)", "", nil},
		"only policy":       {func(_ *Gate, _ *journal, a *Action) { *a = Action{By: a.By, Kind: a.Kind} }, "policy append(allow,admitted)", "", nil},
		"no kind":           {func(_ *Gate, _ *journal, a *Action) { a.Kind = nil }, "append(deny,POLICY_DENIED)", policy.PolicyDenied, nil},
		"no identity":       {func(g *Gate, _ *journal, _ *Action) { g.id.Run = "" }, "append(deny,UNAUTHENTICATED)", policy.Unauthenticated, nil},
		"no principal":      {func(_ *Gate, _ *journal, a *Action) { a.By = Principal{} }, "append(deny,UNAUTHENTICATED)", policy.Unauthenticated, nil},
		"nameless operator": {func(_ *Gate, _ *journal, a *Action) { a.By, a.Kind = Operator(""), Undo }, "append(deny,UNAUTHENTICATED)", policy.Unauthenticated, nil},
		"unregistered kind": {func(_ *Gate, _ *journal, a *Action) { a.Kind = ByRole{} }, "append(deny,POLICY_DENIED)", policy.PolicyDenied, nil},
		"invalid": {func(_ *Gate, _ *journal, a *Action) {
			a.Validate = func(context.Context) error { return Refuse(policy.InvalidArguments, "no", "") }
		}, "policy append(deny,INVALID_ARGUMENTS)", policy.InvalidArguments, nil},
		"closed": {func(g *Gate, _ *journal, _ *Action) { g.Close() }, "append(deny,EXPIRED)", policy.Expired, nil},
		"ask": {func(_ *Gate, _ *journal, a *Action) { a.Kind = always(policy.Decision{Verdict: policy.Ask}) },
			"observe conditions append(deny,APPROVAL_REQUIRED)", policy.ApprovalRequired, nil},
		"observe fails": {func(_ *Gate, _ *journal, a *Action) { a.Observe = func(context.Context) error { return errBoom } },
			"policy append(deny,UNAVAILABLE)", policy.Unavailable, errBoom},
		"conditions deny": {func(_ *Gate, _ *journal, a *Action) { a.Conditions = always(policy.Denying(policy.Conflict, "no", "")) },
			"policy observe append(deny,CONFLICT)", policy.Conflict, nil},
		"act fails": {func(_ *Gate, _ *journal, a *Action) {
			a.Act = func(context.Context, Permit) (string, error) { return "", errBoom }
		},
			checks + "append(allow,admitted) append(failed)", "", errBoom},
		"log has failed": {func(_ *Gate, j *journal, _ *Action) { j.err = errBoom }, "", policy.Unavailable, errBoom},
		"record fails":   {func(_ *Gate, j *journal, _ *Action) { j.onRecord = failOn("action") }, strings.TrimSpace(checks), policy.Unavailable, errBoom},
		"outcome is lost": {func(_ *Gate, j *journal, a *Action) { a.Durable, j.onRecord = true, failOn("outcome") },
			checks + "commit(allow,admitted) act", "", errBoom},
		"too large": {func(_ *Gate, _ *journal, a *Action) { a.Resource = strings.Repeat("x", proof.MaxEventSize) },
			checks + "append(deny,UNAVAILABLE)", policy.Unavailable, proof.ErrTooLarge},
		"ends while recording": {func(g *Gate, j *journal, _ *Action) {
			j.onRecord = func(proof.Event) error { g.closed = true; return nil }
		},
			checks + "append(allow,admitted) append(EXPIRED,rejected)", policy.Expired, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, j, a := setUp(t)
			c.change(g, j, &a)
			result, err := g.Do(t.Context(), a)
			if j.String() != c.want {
				t.Errorf("got  %s\nwant %s", j, c.want)
			}
			_, isRefusal := errors.AsType[*Refusal](err)
			if isRefusal != (c.code != "") || result.Decision.Code != c.code || c.cause != nil && !errors.Is(err, c.cause) ||
				(err == nil) != (c.code == "" && c.cause == nil) {
				t.Errorf("got %+v, %v; want code %q and cause %v", result, err, c.code, c.cause)
			}
			if slices.ContainsFunc(j.events, func(e proof.Event) bool { return e.Action != result.ID }) {
				t.Errorf("an event lacks the id %s: %+v", result.ID, j.events)
			}
		})
	}
}

func TestDenialCarriesWhatWasObserved(t *testing.T) {
	g, j, a := setUp(t)
	a.Detail = map[string]any{}
	a.Observe = func(context.Context) error { a.Detail["address"] = "10.0.0.1"; return nil }
	a.Conditions = always(policy.Denying(policy.AddressRefused, "private", "pin it"))
	if _, err := g.Do(t.Context(), a); err == nil || err.Error() != "private" {
		t.Fatalf("got %v", err)
	}
	raw, _ := j.events[0].MarshalJSON()
	const want = `"type":"connect","actor":"ann","contract_digest":"sha256:0","resource":"a.test:443","decision":"deny",` +
		`"code":"ADDRESS_REFUSED","message":"private","fix":"pin it","detail":{"address":"10.0.0.1"}}`
	if !strings.HasSuffix(string(raw), want) {
		t.Errorf("got %s", raw)
	}
}

func TestCancelledRequestDoesNotAct(t *testing.T) {
	g, j, a := setUp(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := g.Do(ctx, a); !errors.Is(err, context.Canceled) || j.String() != "append(deny,EXPIRED)" {
		t.Errorf("got %v after %s", err, j)
	}
}

func TestCloseWaitsForActionsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, j, _ := setUp(t)
		release := make(chan struct{})
		a := Action{By: Agent(), Kind: always(policy.Allowing("rule")), Durable: true, Act: func(context.Context, Permit) (string, error) { <-release; return "applied", nil }}
		go g.Do(t.Context(), a) //nolint:errcheck // the journal shows the result
		synctest.Wait()
		go func() { g.Close(); j.note("closed") }()
		synctest.Wait()
		close(release)
		synctest.Wait()
		if want := "commit(allow,admitted) commit(applied) closed"; j.String() != want {
			t.Errorf("got %s, want %s", j, want)
		}
	})
}

func TestRefusalsAreCountedAndBounded(t *testing.T) {
	g, j, _ := setUp(t)
	firsts := 0
	g.OnRefusal(func(r Refused) {
		if r.Count == 1 {
			firsts++
		}
	})
	refuse := func(i int) {
		if _, err := g.Do(t.Context(), Action{By: Agent(), Resource: fmt.Sprint(i)}); err == nil {
			t.Error("allowed")
		}
	}
	for i := range MaxRefusals + 3 {
		refuse(i)
	}
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { refuse(1) })
	}
	wg.Wait()
	got := g.Refusals()
	if len(got) != MaxRefusals || firsts != MaxRefusals || g.RefusalsOmitted() != 3 || got[1].Resource != "1" || got[1].Count != 51 || len(j.events) != MaxRefusals+53 {
		t.Errorf("%d listed, %d firsts, %d omitted, %d events, second is %+v", len(got), firsts, g.RefusalsOmitted(), len(j.events), got[1])
	}
}

func TestWhoMayDoWhatAndWhen(t *testing.T) {
	live, revoked, paused := store.AuthorityState{}, store.AuthorityState{Revoked: true}, store.AuthorityState{Pause: &store.Pause{}}
	bob, execute := Operator("bob"), Execute{Recipe: true}
	g, j, _ := setUp(t)
	for _, c := range []struct {
		by       Principal
		kind     Kind
		standing store.AuthorityState
		code     policy.Code
	}{
		{bob, Promote, live, ""},
		{Agent(), Promote, live, policy.PolicyDenied},
		{Agent(), Allow, live, policy.PolicyDenied},
		{bob, Refresh, live, policy.PolicyDenied},
		{bob, Promote, revoked, policy.Revoked},
		{bob, Undo, revoked, ""},
		{bob, Undo, paused, policy.GlobalKillSwitch},
		{bob, Verify, paused, policy.GlobalKillSwitch},
		{bob, Provision{}, paused, policy.GlobalKillSwitch},
		{bob, Allow, paused, ""},
		{bob, Allow, revoked, policy.Revoked},
		{bob, execute, live, ""},
		{bob, execute, revoked, policy.Revoked},
		{Agent(), Execute{Contract: contract.Default(), Tool: "shell"}, live, policy.UnknownTool},
		{Agent(), Discard, live, ""},
		{Agent(), Discard, revoked, policy.Revoked},
		{Agent(), Discard, paused, policy.GlobalKillSwitch},
		{bob, Discard, paused, ""},
	} {
		stand(g, c.standing)
		result, _ := g.Do(t.Context(), Action{By: c.by, Kind: c.kind})
		if actor := j.events[len(j.events)-1].Actor; result.Decision.Code != c.code || actor != cmp.Or(c.by.Name(), "ann") {
			t.Errorf("%+v: got %q, in the name of %s", c, result.Decision.Code, actor)
		}
	}
}

func TestPermitHoldsForOneTypeWhileActRuns(t *testing.T) {
	g, _, a := setUp(t)
	var kept Permit
	if kept.Check(TypeConnect) == nil {
		t.Error("the zero permit passes")
	}
	a.Act = func(_ context.Context, permit Permit) (string, error) {
		kept = permit
		if permit.Check(TypePromote) == nil {
			t.Error("it passes for another type")
		}
		return "", permit.Check(TypeConnect)
	}
	if _, err := g.Do(t.Context(), a); err != nil || kept.Check(TypeConnect) == nil {
		t.Errorf("got %v in Act, and %v after it", err, kept.Check(TypeConnect))
	}
}

func TestRejectAllowsNothing(t *testing.T) {
	g, j, a := setUp(t)
	g.Reject(t.Context(), TypeConnect, a, policy.Allowing("rule"))
	if j.String() != "append(deny,POLICY_DENIED)" {
		t.Errorf("got %s", j)
	}
}
