package main

import (
	"fmt"
	"math"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

// startPostgres starts a server with the default settings, under which each commit is synced.
func startPostgres() *pgtest.Server {
	server, err := pgtest.Launch()
	check(err)
	return server
}

func onPostgres(l *lab) []figure {
	server, to := startPostgres(), newLedger()
	defer server.Close()
	defer to.Close()
	shared, _, stopShared := l.gateway("shared", to, "CORDON_STORE="+server.URL())
	defer stopShared()
	embedded, _, stopEmbedded := l.gateway("embedded", to)
	defer stopEmbedded()
	ours, theirs := medians(5, to.rate(shared), to.rate(embedded))
	return []figure{{"durable writes on PostgreSQL", fmt.Sprintf("%.0f/s", ours), fmt.Sprintf("on SQLite %.0f/s", theirs), ours / theirs, math.NaN(), false, "x"}}
}

const (
	fewRuns, manyRuns = 100, 100_000
	// page is small enough for each filter to fill it among fewRuns, so that both sides return as much.
	page = 20
)

func runLists(l *lab) (figures []figure) {
	server := startPostgres()
	defer server.Close()
	for _, kind := range []string{"SQLite", "PostgreSQL"} {
		var sides [2]*runStore
		for i, n := range []int{manyRuns, fewRuns} {
			name, location := fmt.Sprint("runs", len(figures), "_", n), ""
			if kind == "PostgreSQL" {
				var err error
				location, err = pgtest.Schema(server.URL(), name)
				check(err)
			}
			sides[i] = storeRuns(l.stateOf(name), location, n)
		}
		syscall.Sync()
		for i, filter := range sides[0].filters {
			many, few := medians(101, sides[0].list(i), sides[1].list(i))
			figures = append(figures, figure{
				"100,000 runs on " + kind + ": " + filter.name, fmt.Sprintf("%.2f ms", many*1000), fmt.Sprintf("100 runs %.2f ms", few*1000), many / few, 2, false, "x",
			})
		}
		check(sides[0].Close())
		check(sides[1].Close())
	}
	return figures
}

// A runStore is a store of runs, and the ways in which the list is asked for.
type runStore struct {
	*store.Store
	filters []runFilter
}

type runFilter struct {
	name string
	rows int
	store.Filter
}

// storeRuns makes the oldest 25 runs the only ones of their tenant, actor and state, which is the worst case for finding them.
func storeRuns(home, location string, n int) *runStore {
	s, err := store.OpenAt(home, location)
	check(err)
	const group, rare = 100, 25
	began, ids := time.Now().Add(-time.Duration(n)*time.Second), make([]string, n)
	for first := 0; first < n; first += group {
		check(s.UpdateNoSync(func(tx *store.Tx) (err error) {
			for i := first; i < first+group && err == nil; i++ {
				ids[i] = store.NewRunID()
				r := store.Run{
					ID: ids[i], Workspace: "/w", Tenant: fmt.Sprint("t", i%3), Actor: "ann", State: store.Finished,
					Command: []string{"make", "test"}, Started: began.Add(time.Duration(i) * time.Second),
				}
				if i < rare {
					r.Tenant, r.Actor, r.State = "rare", "rare", store.Staged
				}
				err = tx.CreateRun(r)
			}
			return err
		}))
	}
	if location != "" { // as autovacuum does within a minute
		check(pgtest.Exec(location, "ANALYZE runs"))
	}
	return &runStore{s, []runFilter{
		{"the newest", page, store.Filter{}},
		{"a page halfway", page, store.Filter{Before: ids[n/2]}},
		{"of two tenants", page, store.Filter{Tenants: []string{"t1", "rare"}}},
		{"of an actor", page, store.Filter{Actor: "rare"}},
		{"in a state", page, store.Filter{State: store.Staged}},
		{"by the start of an id", 1, store.Filter{Prefix: ids[n/2][:10]}},
	}}
}

func (s *runStore) list(i int) func() float64 {
	f := s.filters[i]
	f.Limit = page
	return func() float64 {
		began := time.Now()
		runs, err := s.Runs(f.Filter)
		took := time.Since(began)
		check(err)
		if len(runs) != f.rows {
			check(fmt.Errorf("%s: %d runs, not %d", f.name, len(runs), f.rows))
		}
		return took.Seconds()
	}
}
