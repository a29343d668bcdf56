package toolcall

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/store"
)

// A farm makes instances of a server that keeps notes in memory, and records what they hear.
type farm struct {
	mu      sync.Mutex
	open    int
	heard   []string
	version string          // of the tool note
	disk    map[string]bool // the tenants that its adapters have
}

type notes struct {
	*farm
	kept []string
}

func (f *farm) hear(what string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard = append(f.heard, what)
}

// news returns what was heard since it was last called.
func (f *farm) news() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer func() { f.heard = nil }()
	return strings.Join(f.heard, "; ")
}

func (n *notes) Tools(context.Context, time.Time) (map[string]target.Definition, error) {
	input := json.RawMessage(`{"type":"object","properties":{"text":{"type":"string"}}}`)
	return map[string]target.Definition{"note": {Name: "note", Input: input, Digest: "v" + n.version}, "state": {Name: "state", Input: input}}, nil
}

func (n *notes) Call(_ context.Context, c target.Call) (target.Answer, error) {
	if err := c.Proceed(); err != nil {
		return target.Answer{}, &target.NotSent{Err: err}
	}
	n.hear(c.Tool.Name)
	if text, _ := c.Values["text"].(string); text == "lost" {
		return target.Answer{}, errLost
	} else if text != "" {
		n.kept = append(n.kept, text)
	}
	return target.Answer{Value: fmt.Appendf(nil, "%q", strings.Join(n.kept, " "))}, nil
}

func (n *notes) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open--
}

type ledger struct{ *notes }

func (l ledger) Has(_ context.Context, id string) (bool, error) { return l.disk[id], nil }
func (l ledger) LinkNumber() int                                { return 1 }
func (l ledger) Delete(_ context.Context, id string) error      { return l.change("delete", id) }
func (l ledger) Create(_ context.Context, id string, _ json.RawMessage) error {
	return l.change("create", id)
}

func (l ledger) Reset(_ context.Context, id string, _ json.RawMessage) error {
	return l.change("reset", id)
}

func (l ledger) change(verb, id string) error {
	l.hear(verb + " " + id)
	l.disk[id] = verb != "delete"
	return nil
}

func (r *rig) serveFarm(f *farm, targetKeys, toolKeys string) {
	path := filepath.Join(r.dir, "cordon.yaml")
	r.must(os.WriteFile(path, fmt.Appendf(nil, "version: 1\ntargets: {notes: {environment: sandbox, lag: 0s, %s}}\n"+
		"tools: {note: {target: notes, %s}, state: {target: notes, effect: read}}\n", targetKeys, toolKeys), 0o600))
	c, err := contractfile.Load(path, r.dir)
	r.must(err)
	r.must(r.Load(c, c.Text(), func(t *contract.Target, _ Owner) (target.Target, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.open++
		if t.Kind == contract.AdapterTarget {
			return ledger{&notes{farm: f}}, nil
		}
		return &notes{farm: f}, nil
	}, true))
	r.work.Wait()
}

func (r *rig) note(run, text string) *store.Action {
	return r.call(run, Request{Tool: "note", Key: store.NewRunID(), Args: map[string]any{"text": text}})
}

// idleFor lets time pass for every instance, and does what is due.
func (r *rig) idleFor(d time.Duration) {
	for _, l := range r.current.links {
		for _, i := range l.instances {
			i.used = i.used.Add(-d)
		}
	}
	for range 2 { // an adapter's instance ends once it has been told
		_, err := r.tend()
		r.must(err)
		r.work.Wait()
	}
}

const (
	command = "mcp: {command: [notes]}"
	adapter = "adapter: {command: [notes]}"
	unasked = `approve: "false"`
)

func TestWhoSharesAnInstance(t *testing.T) {
	for keys, want := range map[string]string{
		command: `"a" "a b" "c"`, adapter: `"a" "a b" "c"`, `mcp: {url: "http://notes.test"}`: `"a" "a b" "c"`,
		command + ", instance: run": `"a" "b" "c"`, command + ", instance: shared": `"a" "a b" "a b c"`,
	} {
		t.Run(keys, func(t *testing.T) {
			r, f := newRig(t), &farm{disk: map[string]bool{}}
			r.serveFarm(f, keys, unasked)
			r.equal(fmt.Sprintf("%s %s %s", r.note(r.grant("x", "one"), "a").Result, r.note(r.grant("y", "one"), "b").Result, r.note(r.grant("x", "two"), "c").Result), want)
			r.Close()
			r.equal(f.open, 0)
		})
	}
}

func TestWhenAnInstanceEnds(t *testing.T) {
	wait := func(d time.Duration) func(*rig, string) { return func(r *rig, _ string) { r.idleFor(d) } }
	reset := func(r *rig, _ string) {
		_, err := r.ops.ResetTenant("one")
		r.must(err)
	}
	for name, c := range map[string]struct {
		keys string
		then func(r *rig, run string)
		open int // the default tenant's, which was started at load, among them
	}{
		"in use": {command, wait(14 * time.Minute), 2},
		"idle":   {command, wait(16 * time.Minute), 0},
		"a call waits": {command, func(r *rig, run string) {
			r.serveFarm(nil, command, "why: it asks")
			r.equal(summary(r.note(run, "b")), waiting)
			r.idleFor(time.Hour)
		}, 1},
		"idle, as was set":  {command + ", idle: 1m", wait(2 * time.Minute), 0},
		"shared":            {command + ", instance: shared", wait(time.Hour), 1},
		"an adapter":        {adapter, wait(time.Hour), 2},
		"a reload":          {command, func(r *rig, _ string) { r.serveFarm(nil, command, "why: another") }, 2},
		"reset":             {command, reset, 1},
		"an adapter, reset": {adapter, reset, 2},
		"deleted":           {command, func(r *rig, _ string) { r.must(r.ops.DeleteTenant("one")) }, 1},
		"its run goes on":   {command + ", instance: run", wait(0), 2},
		"its run ends":      {command + ", instance: run", func(r *rig, run string) { r.must(r.ops.Revoke(run, "")) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r, f := newRig(t), &farm{disk: map[string]bool{}}
			r.serveFarm(f, c.keys, unasked)
			_, err := r.ops.CreateTenant("one", nil, time.Hour)
			r.must(err)
			run := r.grant("x", "one")
			r.note(run, "a")
			c.then(r, run)
			r.idleFor(betweenSteps)
			r.equal(f.open, c.open)
		})
	}
}

func TestInstancesAreBounded(t *testing.T) {
	r, f := newRig(t), &farm{}
	r.serveFarm(f, command, unasked)
	for n := 1; n < maxInstances; n++ {
		_, done, err := r.current.links["notes"].use(Owner{Tenant: fmt.Sprint(n)})
		r.must(err)
		done()
	}
	run := r.grant("x", "more")
	r.equal(summary(r.note(run, "a")), "rejected UNAVAILABLE")
	r.idleFor(time.Hour)
	r.equal(summary(r.note(run, "a")), "executed")
}

func TestUnknownBlocksAnotherTenantOnlyWhereTheyMayShare(t *testing.T) {
	const networked, observed = command + ", reach: {network: {allow: [db.test]}}", unasked + ", observe: {tool: state}"
	for _, c := range [][3]string{
		{command, observed, "unknown"}, {networked, observed, "rejected UNAVAILABLE"},
		{networked, unasked, "unknown"}, {command + ", instance: shared", unasked, "rejected UNAVAILABLE"},
	} {
		r := newRig(t)
		r.serveFarm(&farm{}, c[0], c[1])
		one := r.grant("x", "one")
		r.equal(summary(r.note(one, "lost"))+", "+summary(r.note(one, "lost")), "unknown, rejected UNAVAILABLE")
		r.equal(summary(r.note(r.grant("x", "two"), "lost")), c[2])
	}
}

// tenantActions returns the changes of tenants that the site log has, each with what became of it.
func (r *rig) tenantActions() (all []string) {
	var ids []string
	r.must(r.Store.RawEvents(store.SiteLog, 0, func(_ int64, raw []byte) error {
		var e proof.Event
		err := e.UnmarshalJSON(raw)
		if e.Kind == proof.KindAction {
			ids, all = append(ids, e.Action), append(all, e.Type+" "+e.Resource)
		} else if at := slices.Index(ids, e.Action); at >= 0 {
			all[at] += " " + e.Outcome
		}
		return err
	}))
	return all
}

func TestAdapterTenantsChangeOnlyThroughTheGate(t *testing.T) {
	r, f := newRig(t), &farm{disk: map[string]bool{}}
	r.serveFarm(f, adapter, "observe: {tool: state}")
	_, err := r.ops.CreateTenant("one", nil, time.Hour)
	r.must(err)
	run := r.grant("x", "one")
	inPause := func(p store.Pause, do func()) string {
		r.must(r.ops.Pause(p))
		do()
		r.idleFor(0)
		r.equal(f.news(), "")
		_, _, err := r.ops.Resume(p, false)
		r.must(err)
		r.idleFor(0)
		return f.news()
	}
	r.equal(inPause(store.Pause{}, func() { r.equal(summary(r.note(run, "a")), "rejected GLOBAL_KILL_SWITCH") }), "")
	r.equal(summary(r.note(run, "a"))+" "+f.news(), waiting+" create one; state")
	r.equal(inPause(store.Pause{Tenant: "one"}, func() {
		_, err := r.ops.ResetTenant("one")
		r.must(err)
	}), "reset one")
	r.equal(inPause(store.Pause{}, func() { r.must(r.ops.DeleteTenant("one")) }), "delete one")
	r.equal(strings.Join(r.tenantActions(), "; "), "tenant.create one executed; tenant.reset one executed; tenant.delete one executed")
	r.must(r.Store.Verify(store.SiteLog))
	r.idleFor(betweenSteps)
	r.equal(f.open, 1)
}

func TestAdapterGetsNoTenantForAWriteThatWaits(t *testing.T) {
	r, f := newRig(t), &farm{disk: map[string]bool{}}
	r.serveFarm(f, adapter, "why: it asks")
	a := r.note(r.grant("x", "one"), "a")
	r.equal(summary(a)+f.news(), waiting)
	r.must(r.answer(a, "local", proof.Approve))
	r.equal(summary(r.settle(a.ID))+" "+f.news(), "executed create one; note")
}

func TestAdapterIsNotResetUnlessThatIsMeant(t *testing.T) {
	r, f := newRig(t), &farm{disk: map[string]bool{}}
	r.serveFarm(f, adapter, unasked)
	run := r.grant("x", "one")
	heard := func(want string) {
		t.Helper()
		r.idleFor(0)
		r.call(run, Request{Tool: "state"})
		r.equal(f.news(), want)
	}
	reset := func() {
		_, err := r.ops.ResetTenant("one")
		r.must(err)
	}
	heard("create one; state")
	_, err := r.ops.CreateTenant("one", nil, time.Hour)
	r.must(err)
	heard("state")
	reset()
	heard("reset one; state")
	r.Service = "moved"
	r.serveFarm(f, adapter+", timeout: 1m", unasked)
	heard("state")
	reset()
	r.MarkOutdated(errLost)
	heard("")
	r.serveFarm(f, adapter+", mode: shadow", unasked)
	heard("state")
	r.equal(slices.Contains(r.tenantActions(), "tenant.reset one shadowed"), true)
	r.serveFarm(f, adapter, unasked)
	heard("reset one; state")
}

func TestDeletingTheDefaultTenantDropsItsState(t *testing.T) {
	for keys, want := range map[string]string{command: `"b" note; note`, adapter: `"a b" create default; note; reset default; note`} {
		r, f := newRig(t), &farm{disk: map[string]bool{}}
		r.serveFarm(f, keys, unasked)
		_, err := r.ops.CreateTenant(store.DefaultTenant, nil, time.Hour)
		r.must(err)
		r.note(r.grant("x", store.DefaultTenant), "a")
		r.must(r.ops.DeleteTenant(store.DefaultTenant))
		r.equal(string(r.note(r.grant("y", store.DefaultTenant), "b").Result)+" "+f.news(), want)
	}
}

func TestTenantIsNotShownAnothersDefinition(t *testing.T) {
	r, f := newRig(t), &farm{}
	r.serveFarm(f, command, unasked)
	listed := func(tenant string) int {
		s, release, err := r.Session(r.grant("x", tenant))
		r.must(err)
		defer release()
		return len(s.Tools(t.Context()))
	}
	r.equal(listed("one"), 2)
	f.version = "2"
	r.equal(fmt.Sprint(listed("one"), listed(store.DefaultTenant)), "1 2")
}
