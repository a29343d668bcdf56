package store

import (
	"database/sql"
	"time"
)

// Scraper is the role of a token that can only read the metrics.
const Scraper Role = "metrics"

// A Census counts what needs somebody's attention, across all processes that share the store.
type Census struct {
	OpenRuns, Waiting, Running int
	Oldest                     time.Time // when the action that has waited longest was proposed
	Unknown                    int       // writes that may or may not have happened
	OldestUnknown              time.Time // when the first of those was proposed
	Blocked                    int       // approved writes that wait for one of those to be settled
	Pauses                     []Pause
}

// Census counts within some tenants. It takes a time that grows with what is open, not with what is stored.
func (s *Store) Census(within TenantLimit) (c Census, err error) {
	open, err := s.OpenActions("")
	if err != nil {
		return c, err
	}
	unknowns, err := s.Unknowns()
	if err != nil {
		return c, err
	}
	for _, a := range within.Actions(open) {
		switch {
		case a.Status == InFlight:
			c.Running++
		case a.Status == Pending && !a.Approved():
			c.Waiting, c.Oldest = c.Waiting+1, earlier(c.Oldest, a.Created)
		case a.Status == Pending && a.BlockedBy != "":
			c.Blocked++
		}
	}
	for _, a := range within.Actions(unknowns) {
		c.Unknown, c.OldestUnknown = c.Unknown+1, earlier(c.OldestUnknown, a.Created)
	}
	err = s.View(func(tx *Tx) (err error) {
		if c.Pauses, err = Pauses.All(tx); err != nil {
			return err
		} else if c.Pauses, err = within.Pauses(tx, c.Pauses); err != nil {
			return err
		}
		c.OpenRuns, err = tx.countOpenRuns(within)
		return err
	})
	return c, err
}

// earlier takes a zero first for none.
func earlier(first, other time.Time) time.Time {
	if first.IsZero() || other.Before(first) {
		return other
	}
	return first
}

func (tx *Tx) countOpenRuns(within TenantLimit) (total int, err error) {
	err = tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var tenant string
		var n int
		err := rows.Scan(&tenant, &n)
		if within.Covers(tenant) {
			total += n
		}
		return true, err
	}, `SELECT tenant, count(*) FROM runs`+tx.q.IndexedBy("runs_by_state")+`WHERE state IN ('running', 'granted') GROUP BY tenant`)
	return total, err
}

// UnknownIDs returns the ids of Unknowns, and reads nothing else of them.
func (s *Store) UnknownIDs() ([]string, error) {
	return view(s, func(tx *Tx) ([]string, error) {
		return tx.column(`SELECT id FROM actions` + tx.q.IndexedBy("actions_unknown") + `WHERE status = 'unknown' ORDER BY id`)
	})
}

// Blocked returns the ids of the approved writes that wait, by the id of the unknown write that is in their way.
func Blocked(open []*Action) map[string][]string {
	waiting := map[string][]string{}
	for _, a := range open {
		if a.Status == Pending && a.BlockedBy != "" {
			waiting[a.BlockedBy] = append(waiting[a.BlockedBy], a.ID)
		}
	}
	return waiting
}

// LoggedResource returns an action's resource as its log has it, with secrets taken out.
func (a *Action) LoggedResource() string {
	if a.Question != nil {
		return a.Question.Resource
	}
	return a.Resource
}
