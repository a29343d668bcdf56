package toolcall

import (
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// An unknown outcome is looked at after a tenth of its age, within these bounds, for as long as that may settle it.
const (
	recheckEvery   = time.Second
	recheckAtLeast = time.Hour
)

// recheck settles an unknown action if it is seen to have landed. It sends no write. An unchanged
// state settles nothing, however long it lasts, since the write may still be on its way.
func (g *Gateway) recheck(s *Session, e *loadedContract, a *store.Action) error {
	if a.Status != store.Unknown {
		return nil
	}
	f := gate.Finding{Status: store.Unknown, Message: a.Message}
	state, err := s.lookAgain(e, a)
	switch {
	case err == nil:
		f.Status, f.After, f.Message = store.Verified, canon.Encode(state), "reading back later shows that it happened"
		if t := e.tools[a.Resource]; !a.Restores && t.spec.Expect == "" {
			f.Status = store.Executed
		}
	case !errors.Is(err, errPastTelling):
		f.Recheck = time.Now().Add(min(max(recheckEvery, time.Since(a.Started)/10), recheckAtLeast))
	}
	_, err = gate.Settle(g.Store, a.ID, f)
	if _, settled := errors.AsType[*gate.Refusal](err); settled {
		return nil
	}
	return err
}

var (
	errNotSeen     = errors.New("it is not seen to have landed")
	errPastTelling = errors.New("no reading can show what became of it")
)

// lookAgain returns the state if that shows a write to have landed.
func (s *Session) lookAgain(e *loadedContract, a *store.Action) (state any, err error) {
	if err := s.gate.LiveFor(cordon(), gate.TypeTool); err != nil {
		return nil, err
	}
	k, err := s.recallCheck(e, a)
	if err != nil {
		return nil, err
	}
	release, err := s.Store.Peers.Lock(s.life, a.LockKey)
	if err != nil {
		return nil, err
	}
	defer release()
	var followed bool
	if err := s.Store.View(func(tx *store.Tx) (err error) {
		followed, err = tx.Followed(a)
		return err
	}); err != nil {
		return nil, err
	} else if followed { // what is seen now may be the doing of its own undo
		return nil, errPastTelling
	}
	seen, err := k.look()
	if err == nil && !k.landed(seen, a.Accepted) {
		err = errNotSeen
	}
	return seen.state, err
}

// recallCheck returns the check under which a write was sent.
func (s *Session) recallCheck(e *loadedContract, a *store.Action) (k check, err error) {
	judge := a
	if a.Restores {
		if judge, err = s.Store.Action(a.Undoes); err != nil {
			return k, err
		}
	}
	c, err := s.callOf(e, judge)
	if err == nil {
		err = c.recall()
	}
	if err != nil && decisionFor(err).Code == policy.Unavailable {
		return k, err
	} else if err != nil || c.rules.digest != judge.Rules || c.rules.observer == nil {
		return k, errPastTelling
	} else if turn, _ := c.lockKey(); turn != judge.LockKey && judge.Undoes == "" { // its tenant has been reset
		return k, errPastTelling
	}
	if a.Restores {
		c.seen = c.facts.After // nil if Cordon ended before it was stored, and the state then was not as before
		return c.checkUndone(), nil
	}
	k = c.check()
	if k.expect == nil && !a.Accepted {
		return k, errPastTelling
	}
	return k, nil
}

// recall restores the rules and the states of an action that has run.
func (c *call) recall() (err error) {
	c.tool = c.loaded.tools[c.entry.Resource]
	if c.tool == nil {
		return unknownTool(c.entry.Resource)
	} else if c.rules, err = c.tool.prepare(c.life, c.caller, c.arrived); err != nil {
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
