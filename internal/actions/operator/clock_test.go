package operator

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// at opens the store under a clock that shows a time after the year 2000 began. Each call has a clock of its own.
func at(t *testing.T, home string, after time.Duration, do func(t *testing.T, d Service)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(after)
		s := must(store.OpenAt(home, ""))
		defer func() { check(s.Close()) }()
		do(t, Service{Store: s, By: "operator"})
	})
}

// asOpened does what every command does first.
func asOpened(s *store.Store) {
	must(gate.Sweep(s))
	check(Tidy(s))
}

func TestWhatHasExpiredStaysSoWhenTheClockGoesBack(t *testing.T) {
	local := store.Account{Name: "ann", Local: true}
	grant := func(d Service, tenant string, ttl time.Duration) string {
		r, _, err := d.Grant(proof.Actor{Name: "agent", Tenant: tenant}, ttl, "")
		return must(r, err).ID
	}
	mayAct := func(d Service, run string) error {
		asOpened(d.Store)
		return gate.Judge(must(d.Store.Authority(run)))
	}
	for name, c := range map[string]struct {
		give func(Service) string
		use  func(Service, string) error
	}{
		"lease": {func(d Service) string { return grant(d, "", time.Hour) }, mayAct},
		"tenant": {func(d Service) string {
			return grant(d, must(d.CreateTenant("acme", nil, time.Hour)).Name, MaxLease)
		}, mayAct},
		"approval": {func(d Service) string {
			a := &store.Action{ID: "a", Run: grant(d, "", MaxLease), Status: store.Pending, Expires: time.Now().Add(time.Hour),
				Question: &store.Question{Count: 1, Answers: []store.Answer{{Verdict: proof.Approve}}}}
			check(d.Store.Atomically(func(tx *store.Tx) error { return tx.Save(a) }))
			return a.ID
		}, func(d Service, id string) error {
			asOpened(d.Store)
			if !must(d.Store.Action(id)).Approved() {
				return gate.RunEnded()
			}
			return nil
		}},
		"token": {func(d Service) string { return must(d.CreateToken("ops", store.Operator, time.Hour)) }, func(d Service, token string) error {
			_, err := Authenticate(d.Store, token)
			return err
		}},
		"link": {func(d Service) string { return must(d.Invite(local, time.Hour)) }, func(d Service, token string) error {
			_, err := Peek(d.Store, store.ForLink, token, "")
			return err
		}},
		"session": {func(d Service) string { return must(SignInByLink(d.Store, must(d.Invite(local, time.Hour)))) }, func(d Service, cookie string) error {
			_, err := Identify(d.Store, cookie)
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home, given := t.TempDir(), ""
			at(t, home, time.Hour, func(_ *testing.T, d Service) { given = c.give(d) })
			for _, step := range []struct {
				clock time.Duration
				works bool
			}{{90 * time.Minute, true}, {14 * time.Hour, false}, {90 * time.Minute, false}, {0, false}} {
				at(t, home, step.clock, func(t *testing.T, d Service) {
					if err := c.use(d, given); step.works && err != nil || !step.works && !errors.As(err, new(*gate.Refusal)) {
						t.Errorf("at %s: %v", step.clock, err)
					}
					check(errors.Join(d.Store.Log(store.SiteLog).Close(nil), d.Store.Verify(store.SiteLog)))
				})
			}
		})
	}
}

func TestAResetEndsSessionsThatBeganByALaterClock(t *testing.T) {
	home, cookies, links := t.TempDir(), map[string]string{}, map[string]string{}
	at(t, home, time.Hour, func(_ *testing.T, d Service) {
		for _, name := range []string{"ann", "bob"} {
			who := store.Account{Name: name, Local: true}
			cookies[name], links[name] = must(SignInByLink(d.Store, must(d.Invite(who, time.Hour)))), must(d.Invite(who, time.Hour))
		}
	})
	at(t, home, 0, func(t *testing.T, d Service) {
		check(d.ResetAccount(store.Account{Name: "ann", Local: true}))
		for name, works := range map[string]bool{"ann": false, "bob": true} {
			_, session := Identify(d.Store, cookies[name])
			if _, link := SignInByLink(d.Store, links[name]); (session == nil) != works || (link == nil) != works {
				t.Errorf("%s's session: %v; link: %v", name, session, link)
			}
		}
	})
}

func TestAClockThatGoesBackFreesNoBudget(t *testing.T) {
	const day = 24 * time.Hour
	home := t.TempDir()
	spend := func(clock time.Duration, amount, wantRun, wantDay int64) {
		at(t, home, clock, func(t *testing.T, d Service) {
			if amount == 5 {
				must(d.Store.CreateRun(store.Run{ID: "r"}))
			}
			check(d.Store.Atomically(func(tx *store.Tx) error { return tx.Spend("r", "acme", "cents", amount, time.Now()) }))
			check(d.Store.View(func(tx *store.Tx) error {
				byRun, byDay, err := tx.Spent("r", "acme", "cents", time.Now())
				if byRun != wantRun || byDay != wantDay {
					t.Errorf("at %s the run has spent %d, and the tenant %d", clock, byRun, byDay)
				}
				return err
			}))
		})
	}
	spend(3*day, 5, 5, 5)
	spend(0, 20, 25, 25)
	spend(3*day+time.Hour, 100, 125, 105)
	spend(9*day, 1000, 1125, 1000) // a jump forward does
}

func TestLastIsNotGuessedAfterTheClockWentBack(t *testing.T) {
	home := t.TempDir()
	runAt := func(clock time.Duration, id string, want error) {
		at(t, home, clock, func(t *testing.T, d Service) {
			check(must(d.Store.CreateRun(store.Run{ID: id, Workspace: "/w"})).Close(func(r *store.Run) { r.State, r.Ended = store.Staged, time.Now() }))
			if r, err := d.Store.Resolve(store.Last, "/w", true); !errors.Is(err, want) || err == nil && r.ID != id {
				t.Errorf("after run %s, last is %q: %v", id, r.ID, err)
			}
		})
	}
	runAt(time.Hour, "a", nil)
	runAt(0, "b", store.ErrAmbiguous)
	runAt(2*time.Hour, "c", nil)
}
