package store

import (
	"errors"
	"testing"

	"github.com/cordon-run/cordon/internal/store/sqldb"
)

func TestFilter(t *testing.T) {
	s := open(t, t.TempDir())
	for i, r := range []Run{
		{ID: "aa1", Tenant: "x", Actor: "ann"}, {ID: "aa2", Tenant: "y", Actor: "bo\xff"}, {ID: "ab3", Tenant: "z", Actor: "ann", State: Staged},
		{ID: "b4", Tenant: "x", Actor: "ann"}, {ID: "b5", Tenant: "y", Actor: "ann", State: Staged},
	} {
		r.Started = fromNanos(int64(1 + i/2)) // pages also break between runs that began together
		must(s.CreateRun(r))
	}
	for _, c := range []struct {
		Filter
		want string
	}{
		{Filter{}, "b5 b4 ab3 aa2 aa1 "},
		{Filter{Tenants: []string{"y", "x", "y"}, Limit: 3}, "b5 b4 aa2 "},
		{Filter{Tenants: []string{"y", "x"}, Before: "aa2"}, "aa1 "},
		{Filter{Tenants: []string{"y", "x"}, Tenant: "x"}, "b4 aa1 "},
		{Filter{Tenants: []string{"y", "x"}, Tenant: "z"}, ""},
		{Filter{Tenants: []string{""}}, ""},
		{Filter{Actor: "bo\xff"}, "aa2 "},
		{Filter{Actor: "ann", State: Staged, Before: "b5"}, "ab3 "},
		{Filter{Prefix: "AA"}, "aa2 aa1 "},
		{Filter{Prefix: "%\x00\xff"}, ""},
		{Filter{Before: "b4", Limit: 2}, "ab3 aa2 "},
	} {
		got := ""
		for _, r := range must(s.Runs(c.Filter)) {
			got += r.ID + " "
		}
		equal(t, got, c.want)
	}
	_, err := s.Runs(Filter{Before: "absent"})
	equal(t, errors.Is(err, ErrNotFound), true)
	equal(t, s.Ping(), nil)
	check(s.Close())
	equal(t, s.Ping(), sqldb.ErrClosed)
}
