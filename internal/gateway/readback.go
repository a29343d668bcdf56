package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/canon"
	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// readBack judges a write by what the target shows, whatever it answered.
func (c *call) readBack(_ context.Context, outcome string, failure error) (string, error) {
	answered := store.Status(outcome)
	if answered == store.NoEffect && c.result == nil { // it was not sent
		return outcome, failure
	}
	a, expects := c.entry, c.tool.spec.Expect != ""
	if err := c.observeAfter(); err != nil {
		if !expects {
			return outcome, failure
		}
		a.Recheck = time.Now().Add(recheckEvery)
		return c.unknown("it could not be read back: " + err.Error())
	}
	met, err := c.rules.Expect(c.facts)
	switch unchanged := c.unchanged(); {
	case answered == store.NoEffect && unchanged:
		return outcome, failure
	case expects && met:
		if a.Code, a.Fix = "", ""; failure != nil {
			a.Message = "reading back shows that it happened, though the target did not say so"
		}
		return string(store.Verified), nil
	case answered == store.NoEffect: // the change may be another's, so undoing could do harm
		return c.unknown("the target refused it, yet the state changed")
	case !expects:
		return outcome, failure
	case unchanged && c.result != nil && c.result.Doubtful && c.result.Status < 502 && c.result.Status != 408: // the target itself has finished with it
		a.Fix = ""
		return gate.Failed, errors.New(c.result.Message + ", and reading back shows no change")
	case answered == store.Unknown: // it may be at work still
		a.Recheck = time.Now().Add(recheckEvery)
		return outcome, failure
	}
	why := "tools." + c.tool.spec.Name + ".expect is false"
	if err != nil {
		why = err.Error()
	}
	if a.Fix = ""; c.undoes != nil { // an undo is not undone
		return string(store.Mismatch), errors.New(why)
	}
	status, d := c.reverse(true)
	if status == "" {
		return string(store.Mismatch), errors.New(why)
	}
	a.Fix = d.Fix
	return string(status), errors.New(why + "; " + d.Reason)
}

// unchanged goes by the bound fields, as the others may be a clock's or another's doing.
func (c *call) unchanged() bool {
	before, err := c.rules.Bound(c.facts.Before)
	after, afterErr := c.rules.Bound(c.facts.After)
	if err != nil || afterErr != nil {
		before, after = c.facts.Before, c.facts.After
	}
	return bytes.Equal(canon.Encode(before), canon.Encode(after))
}

// look is observe with a few tries, since much hangs on it and a read does no harm.
func (c *call) look() (state any, err error) {
	for _, pause := range []time.Duration{0, 50 * time.Millisecond, 250 * time.Millisecond} {
		time.Sleep(pause)
		if state, err = c.observe(c.life); err == nil || c.life.Err() != nil {
			break
		}
	}
	return state, err
}

func (c *call) observeAfter() (err error) {
	if c.facts.After, err = c.look(); err == nil {
		c.entry.After = canon.Encode(c.facts.After)
	}
	return err
}

// recheckEvery is how often an unknown outcome is looked at, for as long as that may settle it.
const recheckEvery = 2 * time.Second

// recheck settles an unknown action by observing, where that can be done. It sends no write.
func (g *Gateway) recheck(s *Session, e *edition, a *store.Action) error {
	c, err := s.callOf(e, a)
	if err != nil {
		return err
	}
	f := c.find()
	if time.Since(a.Started) > 24*time.Hour {
		f.Recheck = time.Time{}
	}
	_, err = gate.Settle(g.Store, a.ID, f)
	if _, settled := errors.AsType[*gate.Refusal](err); settled {
		return nil
	}
	return err
}

func (c *call) find() gate.Finding {
	a := c.entry
	open := gate.Finding{Status: store.Unknown, Message: a.Message}
	later := open
	later.Recheck = time.Now().Add(max(recheckEvery, time.Since(a.Started)/10))
	switch err := c.recall(); {
	case decisionOfError(err) == policy.Unavailable:
		return later
	case err != nil || c.rules.digest != a.Rules || c.tool.spec.Expect == "":
		return open
	}
	release, err := c.holdTurn()
	if err != nil {
		return later
	}
	defer release()
	var followed bool
	err = c.Store.View(func(tx *store.Tx) (err error) {
		followed, err = tx.Followed(a)
		return err
	})
	if followed { // what is seen now may be the doing of a later write, or of its own undo
		return open
	} else if err != nil || c.observeAfter() != nil {
		return later
	}
	if met, _ := c.rules.Expect(c.facts); met {
		return gate.Finding{Status: store.Verified, After: a.After, Message: "reading back later shows that it happened"}
	} else if !c.unchanged() {
		open.After, open.Message = a.After, "it was sent, and the state is neither as it was nor as expected"
		return open
	} else if time.Since(a.Started) < 2*c.tool.link.spec.Timeout {
		return later
	}
	return gate.Finding{Status: store.NoEffect, After: a.After, Message: "reading back showed no change for twice the target's timeout"}
}

func decisionOfError(err error) policy.Code {
	if err == nil {
		return ""
	}
	return decisionFor(err).Code
}

// recall restores the rules and the states of an action that has run.
func (c *call) recall() (err error) {
	if c.tool = c.edition.tools[c.entry.Resource]; c.tool == nil {
		return unknownTool(c.entry.Resource)
	} else if c.rules, err = c.tool.prepare(c.life, c.arrived); err != nil {
		return err
	}
	for state, raw := range map[*any][]byte{&c.facts.Before: c.entry.Before, &c.facts.After: c.entry.After} {
		if raw != nil && err == nil {
			*state, err = canon.ParseLoose(raw)
		}
	}
	if err != nil {
		return fmt.Errorf("action %s is damaged: %w", c.entry.ID, err)
	}
	return nil
}

func (c *call) holdTurn() (release func(), err error) {
	if c.entry.Turn == "" {
		return func() {}, nil
	}
	return c.Store.TakeTurn(c.life, c.entry.Turn)
}
