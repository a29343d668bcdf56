package store

import (
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// firstUse holds, under usedByGateway, when a gateway first served from the store.
const firstUse Table[time.Time] = "first-use"

const usedByGateway = "gateway"

// MarkServed records that a gateway serves from the store, though it may have no run yet.
func (s *Store) MarkServed() error {
	if _, found, err := firstUse.Read(s, usedByGateway); found || err != nil {
		return err
	}
	return s.Atomically(func(tx *Tx) error { return firstUse.Put(tx, usedByGateway, time.Now()) })
}

// Used reports whether a gateway has ever served from the store, or a run was ever opened in it.
// What operators do to a store, such as pausing it, is no use of it.
func (s *Store) Used() (used bool, err error) {
	if _, used, err = firstUse.Read(s, usedByGateway); used || err != nil {
		return used, err
	}
	// The site log has the start of every run, also of those that retention has removed.
	err = s.Events(SiteLog, 0, func(e proof.Event, _ []byte) error {
		if e.Kind == proof.KindStart {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

var errFound = errors.New("the search is over")

// KnowsTenant reports whether a tenant was ever created or has a stored run. The default one always exists.
func (tx *Tx) KnowsTenant(name string) (bool, error) {
	if name == DefaultTenant {
		return true, nil
	} else if _, created, err := Tenants.Get(tx, name); created || err != nil {
		return created, err
	}
	return tx.q.Get(`SELECT 1 FROM runs WHERE tenant = $1 LIMIT 1`, []any{name}, new(int))
}

// KnownTenants returns, in order, the names that KnowsTenant accepts.
func (tx *Tx) KnownTenants() ([]string, error) {
	names, err := tx.column(`SELECT DISTINCT tenant FROM runs`)
	if err == nil {
		err = Tenants.Each(tx, func(name string, _ Tenant) { names = append(names, name) })
	}
	names = append(names, DefaultTenant)
	slices.Sort(names)
	return slices.Compact(names), err
}

// column returns the rows of a query that selects one column of text.
func (tx *Tx) column(query string) (values []string, err error) {
	err = tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var value string
		err := rows.Scan(&value)
		values = append(values, value)
		return true, err
	}, query)
	return values, err
}
