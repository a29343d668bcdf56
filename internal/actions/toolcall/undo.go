package toolcall

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// reverse takes a write's undo through the gate, while the write's lock is held, and
// checks it. The status is empty if there is no undo to run. With exact, nothing else
// has changed the state since the write, so it must come back to what it was.
func (c *call) reverse(exact bool) (store.Status, policy.Decision) {
	fail := func(code policy.Code, format string, args ...any) (store.Status, policy.Decision) {
		return store.RollbackFailed, policy.Denying(code, fmt.Sprintf(format, args...), "look at the target; to try again: cordon undo "+c.entry.ID)
	}
	args, applies, err := c.rules.UndoArgs(c.facts)
	if err != nil {
		return fail(policy.PolicyDenied, "%v", err)
	} else if !applies {
		return "", policy.Denying(policy.PolicyDenied, "the contract gives no undo that applies to it", "")
	}
	name := c.tool.spec.Undo.Tool
	undo, err := c.newCall(c.loaded, Request{Tool: name, Args: args}, nil)
	if err != nil {
		return fail(policy.Unavailable, "%v", err)
	}
	undo.tool, undo.undoes, undo.by = c.loaded.tools[name], c, c.by
	e := undo.entry
	e.Read, e.Undoes, e.Claim, e.Content, e.Caller = false, c.entry.ID, claim("undo", c.entry.ID), "", ""
	e.LockKey, e.Subject, e.Lag, e.Restores = c.entry.LockKey, c.entry.Subject, c.entry.Lag, exact && c.rules.observer != nil
	result := undo.pass(c.life)
	sent := result.Entry
	if sent.Status == store.Rejected {
		return fail(policy.Code(sent.Code), "its undo was refused: %s", sent.Message)
	}
	c.entry.UndoneBy = sent.ID
	restored := sent.Restores && sent.Status == store.Verified
	if result.Attached && e.Restores && !restored { // it was sent earlier, and is only checked again
		seen, err := c.checkUndone().look()
		restored = seen.met
		if err != nil {
			return fail("", "its undo could not be read back: %v", err)
		}
	}
	switch {
	case restored:
		return store.RolledBack, policy.Decision{Reason: name + " undid it, as reading back shows"}
	case sent.Status != store.Executed && sent.Status != store.Verified:
		return fail("", "its undo, action %s, is %s: %s", sent.ID, sent.Status, sent.Message)
	case sent.Restores:
		return fail("", "%s ran, and the state is not as it was before", name)
	}
	return store.RolledBack, policy.Decision{Reason: name + " undid it; no earlier state applies to check that against"}
}

// checkUndone tells whether an undo has brought back the state from before this write.
func (c *call) checkUndone() check {
	return check{by: c, start: c.seen, unmet: "the state is not as it was before", expect: func(state any) (bool, error) {
		f := c.facts
		f.After = state
		return c.rules.Undone(f)
	}}
}

// undo serves an operator's request, if no other gateway has taken it up.
func (g *Gateway) undo(s *Session, e *loadedContract, a *store.Action) error {
	if a.Undo == nil || a.Undo.Done || a.Undo.Worker != "" {
		return nil
	}
	a.Undo.Worker = g.Gates.Worker()
	if err := g.Store.Atomically(func(tx *store.Tx) error { return tx.Save(a) }); errors.Is(err, store.ErrChanged) {
		return nil
	} else if err != nil {
		return err
	}
	var status store.Status
	var said policy.Decision
	c, err := s.callOf(e, a)
	if err == nil {
		c.by = gate.Operator(a.Undo.By)
		status, said, err = c.reverseOnRequest(a.Undo.Force)
	}
	if err != nil {
		said = decisionFor(err)
	}
	if said.Code != "" { // nothing was sent, so the action stands
		status = ""
	}
	_, err = gate.Undone(g.Store, a.ID, status, a.UndoneBy, said)
	return errors.Join(err, g.Store.Peers.NotifyChange())
}

func (c *call) reverseOnRequest(force bool) (status store.Status, said policy.Decision, err error) {
	if err := errors.Join(c.live(), c.recall()); err != nil {
		return "", said, err
	} else if c.rules.digest != c.entry.Rules && !force {
		return "", said, gate.Refuse(policy.Conflict, "the tool's rules have changed since it ran; pass --force to undo it by the new ones", "")
	} else if scope, _, err := c.scope(); err != nil || scope != c.entry.Scope && !force {
		return "", said, cmp.Or(err, error(gate.Refuse(policy.Conflict, "its tenant has been reset or made anew since; pass --force to undo it all the same", "")))
	}
	if turn := c.entry.LockKey; turn != "" {
		release, err := gate.LockResource(c.life, c.Store, turn, c.live)
		if err != nil {
			return "", said, err
		}
		defer release()
	}
	exact := true
	var sent *store.Action
	if err := c.Store.View(func(tx *store.Tx) (err error) {
		sent, err = tx.Claimant(claim("undo", c.entry.ID))
		return err
	}); err != nil {
		return "", said, err
	}
	if c.rules.observer != nil && sent == nil { // one that was sent is only checked again
		now := c.facts
		if now.Before, err = c.observeSettled(c.life, func(context.Context) (any, error) { return c.look() }); err != nil {
			return "", said, err
		}
		c.seen, exact = now.Before, bytes.Equal(canon.Encode(now.Before), c.entry.After)
		if c.rules.Unchanged(c.facts.Before, c.seen) && !force {
			return "", said, gate.Refuse(policy.Conflict, "the state is as it was before the write, so no change is seen to undo; pass --force to send the undo all the same", "")
		}
		then, _, _ := c.rules.UndoArgs(c.facts)
		since, _, _ := c.rules.UndoArgs(now)
		if !exact && !force && !bytes.Equal(canon.Encode(then), canon.Encode(since)) { // it puts an old value back
			return "", said, gate.Refuse(policy.Conflict, "the state has changed since, and undoing would overwrite that; pass --force to do so", "")
		}
	}
	status, said = c.reverse(exact)
	return status, said, nil
}
