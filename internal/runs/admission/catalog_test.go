package admission

import (
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func TestAnExpiredCatalogStaysSoWhenTheClockGoesBack(t *testing.T) {
	dir, key := t.TempDir(), ed25519.NewKeyFromSeed(make([]byte, 32))
	t.Setenv("HOME", dir)
	must := func(t *testing.T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(t, os.WriteFile(dir+"/a.yaml", []byte("version: 1\n"), 0o644))
	must(t, os.WriteFile(dir+"/catalog.yaml", []byte(
		"organisation: Acme\nversion: 1\nexpires: 2000-01-10\nclasses: {a: a.yaml}\ncallers: [{uid: 7, executable: any, classes: [a]}]\n"), 0o644))
	signed, err := SignCatalog(dir+"/catalog.yaml", key)
	must(t, err)

	on := func(day int, install bool, refusal string) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(time.Date(2000, time.January, day, 0, 0, 0, 0, time.UTC)))
			site := &statedir.Dir{Home: filepath.Join(dir, "state")}
			site.Store, err = store.OpenAt(site.Home, "")
			must(t, err)
			defer func() { must(t, site.Store.Close()) }()
			catalogDir := UserCatalogDir(site, false)
			if install {
				_, err := catalogDir.Install(signed.Envelope, []ed25519.PublicKey{signed.Key})
				must(t, err)
			}
			_, err := catalogDir.Current()
			r, refused := errors.AsType[*catalog.Refusal](err)
			if refusal == "" {
				must(t, err)
			} else if !refused || r.Code != catalog.Expired || !strings.Contains(r.Msg, refusal) {
				t.Fatalf("on day %d: %v", day, err)
			}
			if drift := catalogDir.Status().Drift; (len(drift) > 0) != refused {
				t.Fatalf("on day %d the status has %q", day, drift)
			}
		})
	}
	on(5, true, "")
	on(2, false, "")
	on(11, false, "expired at 2000-01-10")
	on(6, false, "found expired at 2000-01-11")
	on(6, true, "")
	on(7, false, "")
	on(12, false, "expired at 2000-01-10")
	on(7, false, "found expired at 2000-01-12")
}
