package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

func (v *visit) showAction() error {
	c, err := v.card(v.action)
	if err != nil {
		return err
	}
	return v.show("action", "Action "+v.action.ID, "approvals", c)
}

func (v *visit) mayAnswer(a *store.Action, verdict string) error {
	return gate.MayAttest(a, v.person.Reviewer, v.person.Session.Account.Local, len(v.person.Passkeys) > 0, verdict)
}

// statement returns the form's verdict, if that is about the review that the action has.
func (v *visit) statement() (s proof.Approval, err error) {
	if v.action.Question == nil {
		return s, gate.Refuse(policy.Conflict, "no reviewer was asked about action "+v.action.ID, "")
	}
	s = gate.Question(v.action)
	s.Reviewer, s.Verdict, s.Reason = v.person.Name, v.field("verdict"), storable(strings.TrimSpace(v.field("reason")))
	switch {
	case s.Verdict != proof.Approve && s.Verdict != proof.Deny:
		return s, invalid("the verdict is not approve or deny")
	case len(s.Reason) > proof.MaxReason:
		return s, invalid(fmt.Sprintf("the reason is over the limit of %d bytes", proof.MaxReason))
	case v.field("review") != s.Review:
		return s, gate.Refuse(policy.ApprovalStale, "the page showed something other than this action as it stands", "load it again")
	}
	_, err = gate.Review(v.store, v.action)
	return s, err
}

func (v *visit) beginVerdict() error {
	s, err := v.statement()
	if err != nil {
		return err
	} else if err := v.mayAnswer(v.action, s.Verdict); err != nil {
		return err
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	p, err := v.prompt(store.ForVerdict, data, s.Challenge())
	if err != nil {
		return err
	}
	return v.sendJSON(http.StatusOK, p)
}

func (v *visit) giveVerdict() error {
	s, err := v.statement()
	if err != nil {
		return err
	} else if s.Passkey, err = v.assertion(); err != nil {
		return err
	}
	if s.Passkey != nil { // the ticket gives only the time: if anything else differs, the signature fails
		var begun proof.Approval
		t, err := operator.Redeem(v.store, store.ForVerdict, v.field("ticket"), v.session)
		if err != nil {
			return err
		} else if err := json.Unmarshal(t.Data, &begun); err != nil {
			return err
		}
		s.Time = begun.Time
	}
	if _, err := gate.Attest(v.store, v.person.Session.Account, s); err != nil {
		return err
	}
	return v.goTo(actionPage(v.action.ID))
}
