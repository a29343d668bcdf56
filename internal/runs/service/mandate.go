package service

import (
	"errors"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
)

// mandateOf holds a gateway's calls to the catalog that w watches, if there is one.
func mandateOf(w *admission.Watch) toolcall.Mandate {
	if w == nil {
		return nil
	}
	return func() (gate.Selection, *gate.Refusal) {
		s, err := w.Check()
		chosen := gate.Selection{Catalog: s.Catalog.Digest, Envelope: s.Catalog.Envelope, Detail: s.Detail}
		if refusal, ok := errors.AsType[*catalog.Refusal](err); ok {
			return chosen, gate.Refuse(policy.PolicyDenied, refusal.Error(), refusal.Hint())
		} else if err != nil {
			return chosen, gate.Refuse(policy.Unavailable, "the catalog cannot be checked: "+err.Error(), "")
		}
		return chosen, nil
	}
}
