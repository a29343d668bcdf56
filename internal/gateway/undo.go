package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/canon"
	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// reverse takes a write's undo through the gate, while the write's turn is held, and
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
	undo, err := c.newCall(c.edition, Request{Tool: name, Args: args}, nil)
	if err != nil {
		return fail(policy.Unavailable, "%v", err)
	}
	undo.tool, undo.undoes, undo.operator = c.edition.tools[name], c.entry, c.operator
	e := undo.entry
	e.Read, e.Undoes, e.Turn, e.Claim, e.Content = false, c.entry.ID, c.entry.Turn, claim("undo", c.entry.ID), ""
	sent := undo.pass(c.life).Entry
	if sent.Status == store.Rejected {
		return fail(policy.Code(sent.Code), "its undo was refused: %s", sent.Message)
	}
	c.entry.UndoneBy = sent.ID
	done := sent.Status == store.Executed || sent.Status == store.Verified
	if c.rules.observer == nil || !exact || sent.Status == store.Shadowed {
		if !done {
			return fail("", "its undo is %s: %s", sent.Status, sent.Message)
		}
		return store.RolledBack, policy.Decision{Reason: name + " undid it; no earlier state applies to check that against"}
	}
	f := c.facts
	if f.After, err = c.look(); err != nil {
		return fail("", "its undo could not be read back: %v", err)
	} else if restored, err := c.rules.Undone(f); restored {
		return store.RolledBack, policy.Decision{Reason: name + " undid it, as reading back shows"}
	} else if !done {
		return fail("", "its undo is %s: %s", sent.Status, sent.Message)
	} else if err != nil {
		return fail("", "%v", err)
	}
	return fail("", "%s ran, and the state is not as it was before", name)
}

// undo serves an operator's request, if no other gateway has taken it up.
func (g *Gateway) undo(s *Session, e *edition, a *store.Action) error {
	if a.Undo == nil || a.Undo.Done || a.Undo.Worker != "" {
		return nil
	}
	a.Undo.Worker = g.Keeper.Worker()
	if err := g.Store.Atomically(func(tx *store.Tx) error { return tx.Save(a) }); errors.Is(err, store.ErrChanged) {
		return nil
	} else if err != nil {
		return err
	}
	var status store.Status
	var said policy.Decision
	c, err := s.callOf(e, a)
	if err == nil {
		c.operator = a.Undo.By
		status, said, err = c.reverseOnRequest(a.Undo.Force)
	}
	if err != nil {
		said = decisionFor(err)
	}
	if said.Code != "" { // nothing was sent, so the action stands
		status = ""
	}
	_, err = gate.Undone(g.Store, a.ID, status, a.UndoneBy, said)
	return errors.Join(err, g.Store.Ring())
}

func (c *call) reverseOnRequest(force bool) (status store.Status, said policy.Decision, err error) {
	if err := errors.Join(c.gate.Live(true), c.recall()); err != nil {
		return "", said, err
	} else if c.rules.digest != c.entry.Rules && !force {
		return "", said, gate.Refuse(policy.Conflict, "the tool's rules have changed since it ran; pass --force to undo it by the new ones", "")
	} else if scope, _, err := c.scope(); err != nil || scope != c.entry.Scope && !force {
		return "", said, cmp.Or(err, error(gate.Refuse(policy.Conflict, "its tenant has been reset or made anew since; pass --force to undo it all the same", "")))
	}
	release, err := c.holdTurn()
	if err != nil {
		return "", said, err
	}
	defer release()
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
		if now.Before, err = c.look(); err != nil {
			return "", said, err
		}
		exact = bytes.Equal(canon.Encode(now.Before), c.entry.After)
		then, _, _ := c.rules.UndoArgs(c.facts)
		since, _, _ := c.rules.UndoArgs(now)
		if !exact && !force && !bytes.Equal(canon.Encode(then), canon.Encode(since)) { // it puts an old value back
			return "", said, gate.Refuse(policy.Conflict, "the state has changed since, and undoing would overwrite that; pass --force to do so", "")
		}
	}
	status, said = c.reverse(exact)
	return status, said, nil
}
