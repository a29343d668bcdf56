package host

import (
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

func TestALabThatTakesTooLongSaysSoAndPassesNothing(t *testing.T) {
	defer func(usual time.Duration) { within = usual }(within)
	within = 0
	r, err := Certify(t.Context(), Options{})
	if err != nil || len(r.Checks) == 0 {
		t.Fatal(r, err)
	}
	for _, c := range r.Checks {
		if c.Status != certify.NotRun || !strings.Contains(c.Detail, "did not finish within 0s") {
			t.Fatalf("%+v", c)
		}
	}
}
