package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/store"
)

// What a call's _meta may say of it.
const (
	keyMeta    = "cordon.run/idempotency_key"
	budgetMeta = "cordon.run/budget"
	expiryMeta = "cordon.run/expires_at"
)

// checkMeta refuses a key of Cordon's that it does not know, as the call would run without the limit that was meant.
func checkMeta(meta object) error {
	known := []string{keyMeta, budgetMeta, expiryMeta}
	for _, name := range slices.Sorted(maps.Keys(meta)) {
		if folded := strings.ToLower(name); strings.HasPrefix(folded, "cordon.run/") && !slices.Contains(known, name) {
			return invalid("_meta has the unknown key %.80q; %s", name, contract.Suggest(fmt.Sprintf("%.80s", folded), known))
		}
	}
	return nil
}

// call takes any name to the gate, so that an unknown tool and a hidden one are refused alike.
func (m *message) call(ctx context.Context) (object, error) {
	f := formOf(m.params, "params", "name", "arguments", "_meta", "task", "inputResponses", "requestState") // the last three are ignored
	meta := &form{fields: f.object("_meta")}
	r := toolcall.Request{
		Tool: f.name("name", maxToolName), Args: f.object("arguments"), Keyless: true,
		Key: meta.key(meta.fields[keyMeta]), Budget: meta.amounts(budgetMeta), Expires: meta.time(expiryMeta),
	}
	if err := cmp.Or(f.err, checkMeta(meta.fields), meta.err); err != nil {
		return nil, err
	} else if m.isSandboxTool(r.Tool) {
		return m.callSandbox(ctx, r.Tool, r.Args), nil
	} else if m.isOwn(r.Tool) {
		a, err := m.callOwn(ctx, r)
		return m.result(ctx, a, false, err), nil
	}
	m.takeKey(ctx, f, &r)
	if f.err != nil {
		return m.result(ctx, nil, false, f.err), nil
	}
	if token := m.meta["progressToken"]; m.notify != nil && token != nil {
		var stop func()
		r.Progress, stop = m.relay(token)
		defer stop()
	}
	a, replayed, err := m.session.Call(ctx, r)
	if err == nil {
		a = m.await(ctx, m.session, a, m.holdFor(a))
	}
	return m.result(ctx, a, replayed, err), nil
}

func (m *message) holdFor(a *store.Action) time.Duration {
	if a.Status == store.InFlight { // --hold is about reviewers
		return max(m.Hold, DefaultHold)
	}
	return m.Hold
}

// takeKey moves the argument that the listing added into the request's key.
func (m *message) takeKey(ctx context.Context, f *form, r *toolcall.Request) {
	given, has := r.Args[keyArgument]
	if !has {
		return
	}
	l, ok := m.session.Listed(r.Tool)
	if !ok { // its target may not have been asked yet
		m.session.Tools(ctx)
		l, ok = m.session.Listed(r.Tool)
	}
	if ok && (l.Read || declaresKey(l)) {
		if l.NeedsKey && r.Key == "" { // a model cannot set _meta, so the tool's own argument serves for both
			r.Key = f.key(keyText(given))
		}
		return
	}
	delete(r.Args, keyArgument)
	if key := f.key(given); r.Key == "" {
		r.Key = key
	} else if key != "" && key != r.Key {
		f.fail("the idempotency keys in _meta and in the arguments differ")
	}
}

// keyText spells a key that a tool's own schema has as a number.
func keyText(given any) any {
	switch given.(type) {
	case int64, uint64:
		return fmt.Sprint(given)
	}
	return given
}

func (m *message) callOwn(ctx context.Context, r toolcall.Request) (*store.Action, error) {
	f := formOf(r.Args, "the call", "id", "reason")
	id, reason := f.name("id", maxKey), f.text("reason")
	if f.err != nil {
		return nil, f.err
	} else if r.Tool == appealTool {
		if _, err := m.session.Appeal(id, reason); err != nil {
			return nil, err
		}
	}
	ctx, cancel := until(ctx, m.parting, m.Hold)
	defer cancel()
	return m.session.Wait(ctx, id)
}

// relay passes progress on until stop, and drops what a slow client has no room for.
func (m *message) relay(token any) (report func(progress, total float64, text string), stop func()) {
	queue := make(chan object, 64)
	var sending sync.WaitGroup
	sending.Go(func() {
		for params := <-queue; params != nil; params = <-queue {
			m.notify("notifications/progress", params)
		}
	})
	report = func(progress, total float64, text string) {
		params := object{"progressToken": token, "progress": progress}
		if total != 0 {
			params["total"] = total
		}
		if text != "" {
			params["message"] = text
		}
		select {
		case queue <- params:
		default:
		}
	}
	return report, func() {
		queue <- nil // not closed, as a late report may still come
		sending.Wait()
	}
}
