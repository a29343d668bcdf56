package notify

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func TestAnOutcomeThatIsRecordedTwiceAsUnknownIsToldOnce(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := store.OpenAt(t.TempDir(), "")
	check(err)
	defer s.Close()
	told := make(chan string, 8)
	far := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var m message
		_ = json.NewDecoder(r.Body).Decode(&m) // a bad one shows as an empty one
		told <- m.Data.Resource + " " + m.Data.Status
	}))
	defer far.Close()
	address, err := url.Parse(far.URL)
	check(err)
	site := &statedir.Dir{Store: s, Notify: func(text string) { t.Error(text) }}
	stop, err := Announce(site, Webhook{URL: address, Client: far.Client(), Tried: func(string) {}})
	check(err)
	defer stop()

	run := store.NewRunID()
	_, err = s.CreateRun(store.Run{ID: run})
	check(err)
	check(s.Atomically(func(tx *store.Tx) error {
		err := tx.Save(&store.Action{ID: "stored", Run: run, Status: store.Executed, Type: "tool", Resource: "pay"})
		for _, e := range [][2]string{{"never-stored", "unknown"}, {"stored", "unknown"}, {"stored", "unknown"}, {"stored", "executed"}} {
			err = errors.Join(err, tx.Append(run, proof.Event{Kind: proof.KindOutcome, Action: e[0], Outcome: e[1]}))
		}
		return err
	}))
	for _, want := range []string{"pay unknown", "pay executed"} {
		select {
		case got := <-told:
			if got != want {
				t.Fatalf("the webhook got %q, want %q", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("the webhook did not get %q", want)
		}
	}
}
