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
	Pauses                     []Pause
}

// Census takes a time that grows with what is open, not with what is stored.
func (s *Store) Census() (c Census, err error) {
	open, err := s.OpenActions("")
	if err != nil {
		return c, err
	}
	for _, a := range open {
		if a.Status == InFlight {
			c.Running++
		} else if a.Status == Pending && !a.Approved() {
			if c.Waiting++; c.Oldest.IsZero() || a.Created.Before(c.Oldest) {
				c.Oldest = a.Created
			}
		}
	}
	err = s.View(func(tx *Tx) (err error) {
		if c.Pauses, err = Pauses.All(tx); err != nil {
			return err
		}
		return tx.q.each(func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&c.OpenRuns) },
			`SELECT count(*) FROM runs WHERE state IN ('running', 'granted')`)
	})
	return c, err
}
