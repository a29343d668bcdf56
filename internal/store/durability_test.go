package store

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/store/sqldb"
)

func TestCommitsWaitForASynchronousStandby(t *testing.T) {
	location, between := newServer(t).URL(), "?"
	if strings.Contains(location, "?") {
		between = "&"
	}
	for given, want := range map[string]string{"off": "on", "local": "on", "remote_write": "on", "remote_apply": "remote_apply"} {
		var got string
		s := machine(t, location+between+"synchronous_commit="+given)
		check(s.db.Read(func(q sqldb.Conn) error { return q.Row("SHOW synchronous_commit").Scan(&got) }))
		equal(t, got, want)
	}
}
