package supervisor

import (
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// followPauses has the sandbox follow pauses and revocation, and refuses to start it under a pause.
func (x *Run) followPauses() error {
	if x.Purpose == forTarget {
		// It is not frozen, which would leave the calls that it was sent half done.
		x.gate.ObeyLast(func(s store.AuthorityState) error {
			if s.Revoked {
				x.box.Kill()
			} else if s.Pause != nil {
				x.proxy.Sever()
			}
			return nil
		})
		return nil
	}
	x.gate.OnAsk(x.noteQuestion)
	x.gate.Obey(x.follow)
	if refusal, ok := errors.AsType[*gate.Refusal](x.gate.Live()); ok {
		return &statedir.StateError{Msg: fmt.Sprintf("%s: %s, so nothing starts", refusal.Decision.Code, refusal.Decision.Reason), Hint: refusal.Decision.Fix}
	}
	return nil
}

// follow is called from one goroutine.
func (x *Run) follow(s store.AuthorityState) (err error) {
	switch {
	case s.Revoked:
		if !x.revoked.Swap(true) {
			x.proxy.Sever()
			x.box.Kill()
			x.proxy.Sever()
		}
	case s.Pause != nil && !x.paused:
		if err = x.box.Freeze(); err != nil {
			err = errors.Join(err, x.box.Thaw()) // it is tried again
		}
		x.proxy.Sever()
		if err == nil {
			x.paused = true
			x.tellUser(fmt.Sprintf("%s is paused, so this run is frozen; from another terminal: cordon resume, or cordon revoke %s", s.Pause.Name(), x.row.ID), true)
		}
	case s.Pause == nil && x.paused:
		x.paused = false
		return x.box.Thaw()
	}
	return err
}
