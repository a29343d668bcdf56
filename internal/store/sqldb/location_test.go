package sqldb

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestThePasswordIsKeptFromErrorsAndTheEnvironment(t *testing.T) {
	for _, location := range []string{
		"postgres://u:12/made-up@127.0.0.1/db", "postgres://u:12?made-up@127.0.0.1/db", "postgres://u:12#made-up@127.0.0.1/db", "postgres://u:made-up%zz@127.0.0.1/db",
		"host=127.0.0.1 password=made-up", "postgres://u:made-up@127.0.0.1/db?sslmode=odd", "postgres://127.0.0.1/db?password=made-up&sslmode=odd",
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
