package store

import (
	"fmt"
	"testing"
	"time"
)

// Each run has a twin that differs only by its id, so that a standing shared by mistake would show.
func TestAuthoritiesAgreesWithAuthority(t *testing.T) {
	s, now := open(t, t.TempDir()), time.Now()
	var ids []string
	add := func(id, tenant, parent string, kind Kind) {
		r := Run{ID: id, Kind: kind, Tenant: tenant, Parent: parent, State: Running, Started: now}
		if kind == Grant {
			r.State, r.Expires = Granted, now.Add(time.Duration(len(ids)+1)*time.Hour)
		}
		check(s.UpdateNoSync(func(tx *Tx) error { return tx.CreateRun(r) }))
		ids = append(ids, id)
	}
	for _, parent := range []string{"a", "b"} {
		add(parent, parent, "", Grant)
		add(parent+"-grant", parent, parent, Grant)
		for i := range 3 {
			add(fmt.Sprint(parent, i), parent, parent, Command)
		}
	}
	pause := func(p Pause) func(*Tx) error { return func(tx *Tx) error { return Pauses.Put(tx, p.Name(), p) } }
	change := func(id string, f func(*Run)) func(*Tx) error {
		return func(tx *Tx) error { return tx.UpdateRun(id, f) }
	}
	for _, step := range []func(*Tx) error{
		func(*Tx) error { return nil },
		pause(Pause{Run: "a0"}),
		change("a1", func(r *Run) { r.Revoked = now }),
		change("b0", func(r *Run) { r.State = Finished }),
		change("b-grant", func(r *Run) { r.State = Finished }),
		pause(Pause{Run: "b"}),
		pause(Pause{Tenant: "a"}),
		change("b", func(r *Run) { r.Revoked = now }),
		pause(Pause{}),
	} {
		check(s.UpdateNoSync(step))
		want := map[string]AuthorityState{}
		for _, id := range ids {
			want[id] = must(s.Authority(id))
		}
		equal(t, must(s.Authorities(append(ids, "unknown"))), want)
	}
	last := must(s.Authorities(ids))
	equal(t, []bool{last["a1"].Revoked, last["a2"].Revoked, last["b1"].Revoked, last["a2"].Pause != nil}, []bool{true, false, true, true})
}
