package console

import (
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/control"
	"github.com/cordon-run/cordon/internal/run"
	"github.com/cordon-run/cordon/internal/store"
)

// Or an agent could hide a hook behind padding, and have it applied unread.
func TestHeldFilesAreOfferedOnlyIfShownWhole(t *testing.T) {
	hook, cut := run.FileChange{Path: "hook", Held: true}, run.FileChange{Path: "long", Cut: true}
	for name, c := range map[string]struct {
		sheet   run.Sheet
		offered bool
	}{
		"whole":    {run.Sheet{Held: 1, More: 1, Files: []run.FileChange{hook, cut}}, true},
		"cut":      {run.Sheet{Held: 2, Files: []run.FileChange{hook, {Path: "padded", Held: true, Cut: true}}}, false},
		"left out": {run.Sheet{Held: 2, More: 1, Files: []run.FileChange{hook}}, false},
	} {
		var page strings.Builder
		err := pages().ExecuteTemplate(&page, "changes", struct {
			frame
			Page runPage
		}{frame{Person: &control.Person{}, Operates: true}, runPage{Run: store.Run{ID: "r", State: store.Staged}, Sheet: &c.sheet}})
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
