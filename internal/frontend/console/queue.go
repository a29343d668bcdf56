package console

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A row is one action in the queue. It takes no verdict: that is given on the action's own page.
type row struct {
	*store.Action
	Name, About string
	Summary     summary
	Others      bool // it waits, but not for this person
}

type queuePage struct {
	Rows             []row
	Search, After    string
	Waiting, Unknown int    // in the whole queue
	Matches          int    // of the search, on all pages
	Next             string // the query of the next page, if there is one
	Outdated         bool   // something belongs on this page, and the browser has no room for it
}

func waits(a *store.Action) bool {
	return a.Status == store.Pending && !a.Approved() && time.Now().Before(a.Expires)
}

// readQueue returns the actions of the person's tenants that are of unknown outcome, or have yet to run.
func (v *visit) readQueue() ([]*store.Action, error) {
	open, err := v.store.OpenActions("")
	if err != nil {
		return nil, err
	}
	open = slices.DeleteFunc(open, func(a *store.Action) bool {
		return a.Status != store.Pending || a.Question == nil || !time.Now().Before(a.Expires)
	})
	unknown, err := v.store.Unknowns()
	return slices.DeleteFunc(append(unknown, open...), func(a *store.Action) bool { return !v.person.Covers(a.Actor.Tenant) }), err
}

// needingSomeone counts the actions that wait for a verdict, and those that wait to be settled.
func needingSomeone(queued []*store.Action) (waiting, unknown int) {
	for _, a := range queued {
		if waits(a) {
			waiting++
		} else if a.Status == store.Unknown {
			unknown++
		}
	}
	return waiting, unknown
}

// The parts of the queue, in their order.
const (
	partUnknown = iota
	partMine
	partOthers
	partApproved
)

func (v *visit) partOf(a *store.Action) int {
	switch {
	case a.Status == store.Unknown:
		return partUnknown
	case !waits(a):
		return partApproved
	case v.mayAnswer(a, proof.Approve) == nil:
		return partMine
	}
	return partOthers
}

// placeOf sorts the queue by part and then by age. A page begins after a place,
// and not at a count, so that verdicts on one page make the next skip nothing.
func (v *visit) placeOf(a *store.Action) string {
	return fmt.Sprintf("%d-%019d-%s", v.partOf(a), a.Created.UnixNano(), a.ID)
}

// describe returns what an action is about: a tool and its arguments, or a whole request.
func (v *visit) describe(a *store.Action) (name string, args []field) {
	name, raw := a.Resource, a.Args
	if len(raw) == 0 && a.Question != nil {
		if review, err := gate.Review(v.store, a); err == nil { // the action's page says what is wrong with it
			name, raw = review.Proposal.Resource, review.Proposal.Args
		}
	}
	return name, fieldsOf(raw)
}

// indentation cannot match inside a JSON string, which has no raw line end.
var indentation = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\n *`) })

// brief puts arguments on one line. Each is cut, so that a long one does not hide the rest.
func brief(args []field) string {
	var parts []string
	for _, f := range args {
		parts = append(parts, strings.TrimPrefix(f.Name+": ", ": ")+safetext.Shorten(indentation().ReplaceAllString(f.JSON, " "), 48))
	}
	return safetext.Shorten(strings.Join(parts, ", "), 300)
}

func (v *visit) row(a *store.Action) row {
	name, args := v.describe(a)
	return row{Action: a, Name: safetext.Shorten(name, 200), About: brief(args), Summary: summaryOf(a), Others: v.partOf(a) == partOthers}
}

// matches reports whether each word of a search is somewhere in an action, in any letter case.
func (v *visit) matches(a *store.Action, search string) bool {
	if search == "" {
		return true
	}
	name, args := v.describe(a)
	parts := []string{a.ID, a.Run, a.Actor.Name, a.Actor.Tenant, string(a.Status), name}
	for _, f := range args {
		parts = append(parts, f.Name+": "+f.JSON)
	}
	text := strings.ToLower(strings.Join(parts, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(search)), func(word string) bool { return !strings.Contains(text, word) })
}

// readable returns nil for an action that does not exist, or is another tenant's.
func (v *visit) readable(id string) (*store.Action, error) {
	a, err := v.store.Action(storable(id))
	if isMissing(err) || err == nil && !v.person.Covers(a.Actor.Tenant) {
		return nil, nil
	}
	return a, err
}

// keptRows returns the actions that an open page shows already. They keep their rows, whatever has become of them.
func (v *visit) keptRows() (kept []*store.Action, err error) {
	ids := strings.Fields(v.query("rows"))
	if len(ids) == 0 && v.query("q") != "" { // a whole id finds an action that has ended, too
		ids = []string{v.query("q")}
	}
	for _, id := range ids[:min(len(ids), pageRows)] {
		if a, err := v.readable(id); err != nil {
			return nil, err
		} else if a != nil {
			kept = append(kept, a)
		}
	}
	return kept, nil
}

// inOrder returns a sorted copy of the queue.
func (v *visit) inOrder(queued []*store.Action) []*store.Action {
	places := make(map[*store.Action]string, len(queued))
	for _, a := range queued {
		places[a] = v.placeOf(a)
	}
	return slices.SortedFunc(slices.Values(queued), func(a, b *store.Action) int { return strings.Compare(places[a], places[b]) })
}

func (v *visit) showQueue() error {
	queued, err := v.queued()
	if err != nil {
		return err
	}
	shown, err := v.keptRows()
	if err != nil {
		return err
	}
	page := queuePage{Search: v.query("q"), After: v.query("after")}
	page.Waiting, page.Unknown = needingSomeone(queued)
	matching := slices.DeleteFunc(v.inOrder(queued), func(a *store.Action) bool { return !v.matches(a, page.Search) })
	page.Matches = len(matching)
	isNamed := func(a *store.Action) bool { return a.ID == page.Search }
	if slices.ContainsFunc(shown, isNamed) && !slices.ContainsFunc(matching, isNamed) { // it has ended, and was found by its id
		page.Matches++
	}
	last := page.After // the place up to which all is on this page or an earlier one
	for _, a := range matching {
		place, kept := v.placeOf(a), slices.ContainsFunc(shown, func(b *store.Action) bool { return b.ID == a.ID })
		switch {
		case place <= page.After:
		case page.Next != "":
			page.Outdated = page.Outdated || kept && waits(a)
		case kept:
			last = place
		case len(shown) < pageRows:
			shown, last = append(shown, a), place
		default:
			page.Next = "?" + url.Values{"q": {page.Search}, "after": {last}}.Encode()
		}
	}
	for _, a := range shown {
		page.Rows = append(page.Rows, v.row(a))
	}
	return v.show("queue", "Approvals", "approvals", page)
}

// showNext goes to the next action that the person can approve and the search finds, after this one or else from the start.
func (v *visit) showNext() error {
	queued, err := v.queued()
	if err != nil {
		return err
	}
	search := v.query("q")
	mine := slices.DeleteFunc(v.inOrder(queued), func(a *store.Action) bool {
		return a.ID == v.action.ID || v.partOf(a) != partMine || !v.matches(a, search)
	})
	if len(mine) == 0 {
		return v.goTo("/console/" + searching(search))
	}
	later := slices.IndexFunc(mine, func(a *store.Action) bool { return a.Created.After(v.action.Created) })
	return v.goTo(actionPage(mine[max(0, later)].ID) + searching(search))
}

func actionPage(id string) string { return "/console/approvals/" + id }

// searching returns the query that carries a search to another page, or "" if there is none.
func searching(search string) string {
	if search == "" {
		return ""
	}
	return "?q=" + url.QueryEscape(search)
}
