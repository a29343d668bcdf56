package sqldb

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestThePasswordIsKeptFromErrorsAndTheEnvironment(t *testing.T) {
	for _, location := range []string{
		"postgres://u:12/made-up@127.0.0.1/db", "postgres://u:12?made-up@127.0.0.1/db", "postgres://u:12#made-up@127.0.0.1/db", "postgres://u:made-up%zz@127.0.0.1/db",
		"postgres://u:made-up", "postgres://a:1,u:made-up/db", "host=127.0.0.1 password=made-up", "postgres://u:made-up@127.0.0.1/db?sslmode=odd", "postgres://127.0.0.1/db?password=made-up&sslmode=odd",
	} {
		if _, _, err := configure(location); err == nil || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%s: %v", location, err)
		}
	}
	for _, c := range [][2]string{{"postgres://u:made%2Fup@db.test/d", ""}, {"postgres://u@db.test/d?password=made/up", ""}, {"postgres://u@db.test/d?", "made/up"}} {
		t.Setenv("CORDON_STORE", c[0])
		t.Setenv("PGPASSWORD", c[1])
		_, first := Location()
		location, second := Location()
		config, _, err := configure(location)
		if err := errors.Join(first, second, err); err != nil {
			t.Fatal(err)
		}
		got := []string{config.Password, strings.TrimSuffix(os.Getenv("CORDON_STORE"), "?"), os.Getenv("PGPASSWORD")}
		if !slices.Equal(got, []string{"made/up", "postgres://u@db.test/d", ""}) {
			t.Errorf("%s: %q", c[0], got)
		}
	}
}

func TestEveryHostOfAURLIsAnEndpoint(t *testing.T) {
	t.Setenv("PGPORT", "")
	for location, want := range map[string]string{
		"postgres://u:a+b@a.test:5433,b.test/d?target_session_attrs=read-write": "a.test:5433 b.test:5432",
		"postgresql://u:a+b@a.test,b.test:5433/d":                               "a.test:5432 b.test:5433",
		"postgres://u:a+b@[2001:db8::1]:1,[2001:db8::2],192.0.2.1:3/d":          "192.0.2.1:3 2001:db8::1:1 2001:db8::2:5432",
		"postgres://u@/d?host=a.test,b.test&port=1,2&password=a+b":              "a.test:1 b.test:2",
		"postgres://u:a%2Bb@%2Frun%2Fpg:7,b.test:8?options=-c%20x=y":            "b.test:8 localhost:7",
	} {
		t.Setenv("CORDON_STORE", location)
		whole, first := Location()
		config, address, err := configure(whole)
		if err := errors.Join(first, err); err != nil {
			t.Errorf("%s: %v", location, err)
			continue
		}
		var endpoints []string
		for _, e := range address.Endpoints {
			endpoints = append(endpoints, fmt.Sprintf("%s:%d", e.Host, e.Port))
		}
		slices.Sort(endpoints)
		if got := strings.Join(slices.Compact(endpoints), " "); got != want || config.Password != "a+b" || strings.Contains(os.Getenv("CORDON_STORE"), "u:") {
			t.Errorf("%s: %s, with the password %q, leaving %s", location, got, config.Password, os.Getenv("CORDON_STORE"))
		}
	}
}
