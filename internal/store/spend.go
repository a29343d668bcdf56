package store

import (
	"database/sql"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// day is the window of a per_day budget, in seconds.
const day = 24 * 60 * 60

// An account is the spending of one unit by a run, or by a tenant over the last day.
type account struct {
	name    string
	total   int64
	cutoff  int64           // seconds before this one no longer count; 0 for a run
	changes map[int64]int64 // not stored yet, by second
}

// Spent returns how much of a unit a run has spent, and its tenant in the 24 hours before now.
func (tx *Tx) Spent(run, tenant, unit string, now time.Time) (byRun, byDay int64, err error) {
	both, err := tx.accountsOf(run, tenant, unit, now)
	if err != nil {
		return 0, 0, err
	}
	return both[0].total, both[1].total, nil
}

// Unsettled names the unit that counts how much of what is spent in another is still an estimate. No contract can name it.
func Unsettled(unit string) string { return unit + " unsettled" }

// Spending returns what a run has spent, by unit.
func (tx *Tx) Spending(run string) (map[string]int64, error) {
	prefix, spent := "run "+run+" ", map[string]int64{}
	return spent, tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var account string
		var amount int64
		err := rows.Scan(&account, &amount)
		if unit := strings.TrimPrefix(account, prefix); !strings.HasSuffix(unit, Unsettled("")) {
			spent[unit] = amount
		}
		return true, err
	}, `SELECT account, amount FROM spending WHERE account > $1 AND account < $2 AND second = 0`, prefix, "run "+run+"!")
}

// Spend adds to what a run, its ancestors and its tenant have spent. To give an amount back,
// pass it negated, with the time at which it was spent.
func (tx *Tx) Spend(run, tenant, unit string, amount int64, at time.Time) error {
	both, err := tx.accountsOf(run, tenant, unit, time.Now())
	if err != nil {
		return err
	}
	lineage, err := tx.Lineage(run)
	if err != nil {
		return err
	}
	accounts := both[:]
	for _, r := range lineage {
		if err := tx.q.Need(TenantLock(r.Tenant)); err != nil {
			return err
		} else if r.Parent == "" {
			break
		}
		above, err := tx.account("run "+r.Parent+" "+unit, 0)
		if err != nil {
			return err
		}
		accounts = append(accounts, above)
	}
	tx.wrote = true
	for _, a := range accounts {
		if amount > 0 && a.total > math.MaxInt64-amount {
			return errors.New("the total of " + unit + " would be too large to count")
		} else if at.Unix() < a.cutoff {
			continue
		} else if a.cutoff > 0 {
			a.changes[at.Unix()] += amount
		}
		a.total += amount
		a.changes[0] += amount
	}
	return nil
}

func (tx *Tx) accountsOf(run, tenant, unit string, now time.Time) (both [2]*account, err error) {
	if err := tx.q.Need(TenantLock(tenant)); err != nil {
		return both, err
	}
	if both[0], err = tx.account("run "+run+" "+unit, 0); err == nil {
		both[1], err = tx.account("day "+tenant+" "+unit, max(1, now.Unix()-day))
	}
	return both, err
}

func (tx *Tx) account(name string, cutoff int64) (*account, error) {
	if a := tx.accounts[name]; a != nil {
		return a, nil
	}
	a := &account{name: name, cutoff: cutoff, changes: map[int64]int64{}}
	var aged, rows int64
	_, err := tx.q.Get(`SELECT coalesce(sum(amount) FILTER (WHERE second = 0), 0), coalesce(sum(amount) FILTER (WHERE second > 0), 0),
		count(*) FILTER (WHERE second > 0) FROM spending WHERE account = $1 AND second < $2`, []any{name, max(1, cutoff)}, &a.total, &aged, &rows)
	if err != nil {
		return nil, err
	}
	a.total -= aged
	if rows > 0 {
		a.changes[0] = -aged
	}
	if tx.accounts != nil {
		tx.accounts[name] = a
	}
	return a, nil
}

func (a *account) save(q sqldb.Conn) error {
	if len(a.changes) > 0 && a.cutoff > 0 {
		if err := q.ChangeSoon(`DELETE FROM spending WHERE account = $1 AND second > 0 AND second < $2`, a.name, a.cutoff); err != nil {
			return err
		}
	}
	for second, amount := range a.changes {
		err := q.ChangeSoon(`INSERT INTO spending (account, second, amount) VALUES ($1, $2, $3)
			ON CONFLICT (account, second) DO UPDATE SET amount = spending.amount + $3`, a.name, second, amount)
		if err != nil {
			return err
		}
	}
	return nil
}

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
