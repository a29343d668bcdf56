package toolcall

import (
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/store"
)

// The pauses between readings of a state that may lag.
const firstPause, longestPause = 20 * time.Millisecond, betweenSteps / 2

// A check tells from a target's state what a write did.
type check struct {
	by    *call // whose observe tool reads the state
	start any   // the state just before the write
	// expect says whether a state is the one that was meant. It is nil if the contract does not say.
	expect func(state any) (bool, error)
	unmet  string
}

// A sighting is one reading of the state after a write.
type sighting struct {
	state        any
	changed, met bool
	early        bool // what has changed may be an earlier write's doing, which a lagging read has yet to show
}

// check judges an undo by what the write that it reverses observes, unless it need not restore that and observes for itself.
func (c *call) check() check {
	write := c.undoes
	switch {
	case write != nil && c.entry.Restores:
		return write.checkUndone()
	case c.rules.observer == nil:
		return check{by: write, start: write.seen}
	}
	k := check{by: c, start: c.facts.Before, unmet: "tools." + c.tool.spec.Name + ".expect is false"}
	if c.tool.spec.Expect != "" {
		k.expect = func(state any) (bool, error) {
			c.facts.After = state
			return c.rules.Expect(c.facts)
		}
	}
	return k
}

// look tries a few times, since much hangs on it and a read does no harm.
func (c *call) look() (state any, err error) {
	for _, pause := range []time.Duration{0, 50 * time.Millisecond, 250 * time.Millisecond} {
		time.Sleep(pause)
		if err = c.provide(c.life, c.rules.observer.link); err == nil {
			state, err = c.observe(c.life)
		}
		if err == nil || c.life.Err() != nil {
			break
		}
	}
	return state, err
}

// look fails for a reading that cannot be judged, which may be an error page or a passing 404.
func (k check) look() (s sighting, err error) {
	s.early = time.Now().Before(k.by.lagEnds)
	if s.state, err = k.by.look(); err != nil {
		return s, err
	}
	s.changed = !k.by.rules.Unchanged(k.start, s.state)
	if k.expect != nil {
		s.met, err = k.expect(s.state)
	}
	if err == nil && k.expect != nil && !s.met && !k.by.rules.Recognises(k.start, s.state) {
		err = errors.New("what was read is not like the state before")
	}
	if !s.changed { // such as a thing that is still absent, whose fields expect cannot read
		return s, nil
	}
	return s, err
}

// landed reports whether a reading shows a write that the target has neither refused nor finished with.
// A state that was right already shows nothing.
func (k check) landed(s sighting, accepted bool) bool {
	return s.changed && !s.early && (s.met || k.expect == nil && accepted)
}

// lag is how long reads may miss a write.
func (k check) lag() time.Duration {
	return max(k.by.tool.link.spec.Lag, k.by.rules.observer.link.spec.Lag)
}

// watch reads until it has seen enough, or until reads can lag no longer, and returns the last reading.
func (k check) watch(enough func(sighting) bool) (sighting, error) {
	end := time.Now().Add(max(k.lag(), time.Until(k.by.lagEnds)))
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		left := time.Until(end)
		s, err := k.look()
		if err == nil && enough(s) || left <= 0 {
			return s, err
		} else if err := k.by.life.Err(); err != nil {
			return s, err
		}
		time.Sleep(min(pause, time.Until(end)))
	}
}

// readBack judges a write by what the target shows, whatever it answered.
func (c *call) readBack(_ context.Context, outcome string, failure error) (string, error) {
	answered, a, k := store.Status(outcome), c.entry, c.check()
	if answered == store.NoEffect && c.result == nil { // it was not sent
		return outcome, failure
	}
	confirmed, refused := answered == store.Executed, answered == store.NoEffect && !c.result.Vague
	landed := func(s sighting) bool { return confirmed && s.met || !refused && k.landed(s, a.Accepted) }
	s, err := k.watch(func(s sighting) bool {
		if answered == store.NoEffect && s.changed && !s.early && (refused || k.expect == nil) {
			return true
		}
		return landed(s) || k.expect == nil && answered != store.NoEffect && !a.Accepted
	})
	a.Lag = k.lag()
	if err == nil {
		c.facts.After, c.seen, a.After = s.state, s.state, canon.Encode(s.state)
		a.Shown = s.met && landed(s) || confirmed && s.changed && !s.early && k.expect == nil && k.by.rules.Recognises(k.start, s.state)
	}
	doubt := func(why string) (string, error) {
		if !refused && (k.expect != nil || a.Accepted) {
			a.Recheck = time.Now().Add(recheckEvery)
		}
		if answered == store.Unknown {
			a.Fix = gate.SettleHint(a.ID)
			return outcome, failure
		}
		return c.unknown(why)
	}
	switch {
	case k.expect == nil && (confirmed && (!a.Accepted || landed(s)) || refused && err != nil):
		return outcome, failure
	case err != nil:
		return doubt("it could not be read back: " + err.Error())
	case landed(s):
		a.Code, a.Fix = "", ""
		if failure != nil {
			a.Message = "reading back shows that it happened, though the target did not say so"
		}
		return string(store.Verified), nil
	case answered == store.NoEffect && !s.changed:
		return outcome, failure
	case !confirmed: // it may be at work still, and a change may be another's, so undoing could do harm
		return doubt("the target refused it, yet the state changed")
	case a.Accepted:
		return doubt("the target accepted it for later, and reading back does not show it yet")
	case !s.changed:
		return doubt("the target said that it was done, and reading back shows no change")
	}
	return c.mismatch(k.unmet)
}

// mismatch ends a write that was seen to change the state, and not as expected.
func (c *call) mismatch(why string) (string, error) {
	c.entry.Shown = true
	if c.undoes != nil { // an undo is not undone
		return string(store.Mismatch), errors.New(why)
	}
	status, d := c.reverse(true)
	if status == "" {
		return string(store.Mismatch), errors.New(why)
	}
	c.entry.Fix = d.Fix
	return string(status), errors.New(why + "; " + d.Reason)
}
