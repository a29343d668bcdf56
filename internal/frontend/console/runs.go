package console

import (
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/cordon-run/cordon/internal/runs/diffpage"
	"github.com/cordon-run/cordon/internal/store"
)

func (v *visit) listRuns() error {
	f := store.Filter{
		Tenants: v.person.Tenants, State: store.State(storable(v.query("state"))), Actor: storable(v.query("actor")),
		Prefix: storable(v.query("id")), Before: storable(v.query("before")), Limit: pageRows + 1,
	}
	page := struct {
		Filter        store.Filter
		Tenant, Older string
		Filtered      bool
		States        []store.State
		Runs          []store.Run
	}{Filter: f, Tenant: storable(v.query("tenant")), States: []store.State{
		store.Running, store.Granted, store.Staged, store.Applied, store.Finished, store.Discarded, store.Continued, store.Failed, store.Revoked}}
	page.Filtered = string(f.State)+f.Actor+f.Prefix+f.Before+page.Tenant != ""
	if page.Tenant != "" {
		if err := v.person.May(store.RankViewer, page.Tenant); err != nil {
			return err
		}
		f.Tenants = []string{page.Tenant}
	}
	if f.Before != "" {
		if err := v.findRun(f.Before); err != nil {
			return err
		}
	}
	runs, err := v.store.ShownRuns(f)
	if err != nil {
		return err
	}
	page.Runs, page.Older = paged(v, runs, func(r store.Run) string { return r.ID })
	return v.show("runs", "Runs", "runs", page)
}

// paged takes one row more than a page has, and returns the page and the query of the next.
func paged[T any](v *visit, rows []T, id func(T) string) (page []T, older string) {
	if len(rows) <= pageRows {
		return rows, ""
	}
	query := v.r.URL.Query()
	query.Set("before", id(rows[pageRows-1]))
	return rows[:pageRows], "?" + query.Encode()
}

// A runPage has the heading that a run's tabs share.
type runPage struct {
	store.Run
	Spent        map[string]int64
	Open, Paused bool
	OwnPause     bool
	Barred       bool // it, or a run above it, was revoked, so nothing of it can be applied
	OnChanges    bool
	Version      string // of an ended run's stage

	Story *story
	Sheet *diffpage.Page
	Away  *problem // why there is no sheet
}

// isOpen reports whether a run can still act.
func isOpen(r store.Run) bool {
	return slices.Contains([]store.State{store.Running, store.Granted}, r.State) && r.Revoked.IsZero()
}

func (v *visit) runPage() (page runPage, err error) {
	r := v.run
	page = runPage{Run: r, Open: isOpen(r)}
	err = v.store.View(func(tx *store.Tx) (err error) {
		if page.Spent, err = tx.Spending(r.ID); err != nil {
			return err
		} else if _, page.OwnPause, err = store.Pauses.Get(tx, store.Pause{Run: r.ID}.Name()); err != nil {
			return err
		}
		standing, err := tx.Authority(r.ID)
		page.Barred = standing.Revoked
		page.Paused = standing.Pause != nil && (page.Open || r.State == store.Staged)
		return err
	})
	return page, err
}

// Edition differs whenever a page of changes would show or offer something else.
func (p runPage) Edition() string {
	return fmt.Sprint(p.State, "-", p.Barred, "-", p.Stage != "", "-", p.Version)
}

// Undecided reports whether an ended run has anything left to take or to drop.
func (p runPage) Undecided() bool {
	return p.State == store.Staged || p.State == store.Applied && p.Sheet.Destination == "" && p.Sheet.Held+p.Sheet.Secret > 0
}

func (v *visit) showRun() error {
	page, err := v.runPage()
	if err == nil {
		page.Story, err = v.story()
	}
	if err != nil {
		return err
	}
	return v.show("run", "Run "+v.run.ID, "runs", page)
}

func (v *visit) showChanges() error {
	page, err := v.runPage()
	if err != nil {
		return err
	}
	page.OnChanges = true
	if v.run.State != store.Running { // before the sheet is read, so that no change between the two goes unnoticed
		page.Version = diffpage.StageVersion(v.site, v.run)
	}
	if !v.isUpdate() { // an update must not freeze a live run, nor change what was read
		sheet, err := diffpage.Build(v.site, v.run)
		page.Sheet, page.Away = &sheet, problemOf(err)
	}
	return v.show("changes", "Changes of run "+v.run.ID, "runs", page)
}

func lineClass(line string) string {
	if line == "" {
		return ""
	} else if class, ok := map[byte]string{'+': "add", '-': "del", ' ': ""}[line[0]]; ok {
		return class
	}
	return "meta"
}

func (v *visit) backToRun(tab string, err error) error {
	if err != nil {
		return err
	}
	return v.goTo("/console/runs/" + v.run.ID + tab)
}

func (v *visit) apply() error {
	return v.backToRun("/changes", diffpage.ApplyAs(v.site, v.run, v.person.Name, v.field("shown"), v.field("held") != ""))
}

func (v *visit) discard() error {
	return v.backToRun("/changes", diffpage.DiscardHere(v.site, v.run, v.person.Name, v.field("shown")))
}

func (v *visit) downloadProof() error {
	begun := false
	err := diffpage.ZipProof(v.site, v.run.ID, func() io.Writer {
		begun = true
		v.beginDownload(v.run.ID)
		return v.w
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // or half a zip would pass for a whole one
	}
	return err
}
