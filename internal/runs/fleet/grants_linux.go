package fleet

import (
	"errors"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// follow lets a sandbox's processes outlive the token that started them. If a caller's grant
// ends later than the one that they are under, they go on under the caller's. The caller holds b.starting.
func (b *Sandbox) follow(by Caller) error {
	w := b.running()
	if w == nil || !by.isAgent() {
		return nil
	}
	grant := by.session.Run
	w.mu.Lock()
	parent, known := w.parent, slices.Contains(w.grants, grant)
	w.mu.Unlock()
	if grant == parent {
		return nil
	} else if refusal, ok := errors.AsType[*gate.Refusal](w.x.Gate().Live()); ok && (refusal.Decision.Code == policy.Expired || refusal.Decision.Code == gate.RunRevoked().Decision.Code) {
		w.stop("the grant that it ran under ended")
		return nil
	} else if known {
		return nil
	}
	adopted, err := operator.Service{Store: b.all.state.Store, By: by.name()}.Adopt(w.id(), grant)
	if err != nil {
		return err
	}
	w.mu.Lock()
	if adopted {
		w.parent, w.grants = grant, append(w.grants, parent)
	} else {
		w.grants = append(w.grants, grant)
	}
	w.mu.Unlock()
	if !adopted {
		return nil
	}
	return b.change(noSync, func(e *entry) { e.Parent, e.Actor = grant, by.session.Actor })
}

// otherGrants lists the runs that have called it, apart from the one that it is under.
func (w *guestRun) otherGrants() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.grants)
}

// withGrant adds to a call's record the run that made it, unless that is the one above.
func (w *guestRun) withGrant(by Caller, detail map[string]any) map[string]any {
	w.mu.Lock()
	defer w.mu.Unlock()
	if by.isAgent() && by.session.Run != w.parent {
		detail["grant"] = by.session.Run
	}
	return detail
}
