package supervisor

import (
	"strings"
	"testing"
)

func TestATargetsLastWordsLoseTheirCredentials(t *testing.T) {
	if got := withoutCredentials("cannot connect to postgres://u:hush@localhost/shop"); strings.Contains(got, "hush") || !strings.Contains(got, "localhost/shop") {
		t.Error(got)
	}
}
