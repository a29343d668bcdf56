package store

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// A Filter selects runs. A zero field selects all.
type Filter struct {
	Workspace string
	State     State
	Tenant    string
	Tenants   []string // any of these
	Actor     string
	Prefix    string // of the id
	Before    string // the id of the last run of the previous page
	Limit     int
}

// Runs returns the runs that f selects, newest first. If no run has the id
// f.Before, the error is ErrNotFound.
func (s *Store) Runs(f Filter) (runs []Run, err error) {
	err = s.db.Read(func(q sqldb.Conn) error {
		var last Run
		if f.Before != "" {
			if last, err = readRun(q, f.Before); err != nil {
				return err
			}
		}
		for _, tenant := range f.tenants() { // one by one, so that each page comes off an index in order
			where, args := f.where(tenant, last)
			page, err := selectRuns(q, f.Limit, where, args...)
			if err != nil {
				return err
			}
			runs = append(runs, page...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.ID, a.ID)) })
	if f.Limit > 0 && len(runs) > f.Limit {
		runs = runs[:f.Limit]
	}
	return runs, nil
}

// tenants returns those to look in, where "" is all.
func (f Filter) tenants() []string {
	if len(f.Tenants) == 0 {
		return []string{f.Tenant}
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(f.Tenants))), func(name string) bool {
		return name == "" || f.Tenant != "" && name != f.Tenant
	})
}

func (f Filter) where(tenant string, last Run) (where string, args []any) {
	where = "TRUE"
	arg := func(value any) int {
		args = append(args, value)
		return len(args)
	}
	for _, test := range [...][2]string{
		{"workspace", proof.Escape(f.Workspace)}, {"state", string(f.State)}, {"tenant", tenant}, {"actor", proof.Escape(f.Actor)},
	} {
		if test[1] != "" {
			where += fmt.Sprintf(" AND %s = $%d", test[0], arg(test[1]))
		}
	}
	if prefix := strings.ToLower(f.Prefix); prefix != "" {
		where += fmt.Sprintf(" AND id >= $%d AND id < $%d", arg(prefix), arg(prefix+"~"))
	}
	if len(args) == 0 { // opens runs_by_start, along which a planner would otherwise search for a rare tenant
		where = "id <> ''"
	}
	if last.ID != "" {
		where += fmt.Sprintf(" AND (started, id) < ($%d, $%d)", arg(toNanos(last.Started)), arg(last.ID))
	}
	return where, args
}
