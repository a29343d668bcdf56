package console

import (
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/diffpage"
	"github.com/cordon-run/cordon/internal/store"
)

// Or an agent could hide a hook behind padding, and have it applied unread.
func TestHeldFilesAreOfferedOnlyIfShownWhole(t *testing.T) {
	hook, cut := diffpage.FileChange{Path: "hook", Held: true}, diffpage.FileChange{Path: "long", Cut: true}
	for name, c := range map[string]struct {
		sheet   diffpage.Page
		offered bool
	}{
		"whole":    {diffpage.Page{Held: 1, More: 1, Files: []diffpage.FileChange{hook, cut}}, true},
		"cut":      {diffpage.Page{Held: 2, Files: []diffpage.FileChange{hook, {Path: "padded", Held: true, Cut: true}}}, false},
		"left out": {diffpage.Page{Held: 2, More: 1, Files: []diffpage.FileChange{hook}}, false},
	} {
		var page strings.Builder
		err := pages().ExecuteTemplate(&page, "changes", struct {
			frame
			Page runPage
		}{frame{Person: &operator.Person{}, Operates: true}, runPage{Run: store.Run{ID: "r", State: store.Staged}, Sheet: &c.sheet}})
		if offered := strings.Contains(page.String(), `name="held"`); err != nil || offered != c.offered || offered == strings.Contains(page.String(), "Held files are left out") {
			t.Errorf("%s: offered is %v: %v", name, offered, err)
		}
	}
}

func TestARevokedSandboxIsListedAsRevoked(t *testing.T) {
	r := newRig(t, Options{})
	staged := func(tenant string, revoked time.Time) string {
		id := store.NewRunID()
		r.ok(must(r.store.CreateRun(store.Run{ID: id, Tenant: tenant, State: store.Staged, Revoked: revoked})).Close(nil))
		return id
	}
	kept, revoked, foreign := staged("acme", time.Time{}), staged("acme", time.Now()), staged("globex", time.Now())
	b := r.hire(store.Reviewer{Name: "bea", Role: store.RankOperator, Tenants: []string{"acme"}})
	b.get("/console/runs?state=revoked").is(200, revoked, `bad">revoked<`).lacks(kept, foreign, `warn">staged<`)
	b.get("/console/runs?state=staged").is(200, kept).lacks(revoked)
	b.post("/console/runs/"+revoked+"/apply").is(409, "is revoked")
}

func TestTheTimelineShowsCommandsAsText(t *testing.T) {
	r := newRig(t, Options{})
	id := store.NewRunID()
	log := must(r.store.CreateRun(store.Run{ID: id, Command: []string{"sh"}, State: store.Finished}))
	record := log.RecordCommands()
	for range stepCommands + 3 {
		record.Add(proof.Command{Time: time.Now(), Argv: []string{"echo", "<img src=x>\u202e"}})
	}
	record.Close()
	r.ok(log.Append(proof.Event{Kind: proof.KindCheckpoint, Detail: map[string]any{"number": 4}}))
	r.ok(log.Append(proof.Commands{Unobserved: "no listener"}.Event()))
	r.ok(log.Close(nil))
	r.hire(store.Reviewer{Name: "bea", Role: store.RankOperator}).get("/console/runs/"+id).
		is(200, "&lt;img src=x&gt;", "and 3 more", "number: 4", "no guard", "no record", "no listener").lacks("<img src=x", "\u202e")
}
