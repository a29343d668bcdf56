package proofs

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// PushedReport is a collector's answer to a conformance report.
type PushedReport struct {
	ID       string `json:"id"`
	Host     string `json:"host"`
	Tenant   string `json:"tenant"`
	Kind     string `json:"kind"`
	Passed   bool   `json:"passed"`
	Replayed bool   `json:"replayed"`
}

// PushReport sends a report as certify wrote or printed it. It needs no state folder, so any machine can send it on.
func PushReport(ctx context.Context, text []byte, to Collector) (done PushedReport, err error) {
	envelope := certify.EnvelopeIn(text)
	e, err := proof.ParseEnvelope(envelope) // first, so that nothing but a report is ever sent
	if err == nil {
		_, err = e.Read(certify.ReportType, new(certify.Report))
	}
	if err != nil {
		return done, &statedir.InputError{Msg: "this is not a signed report: " + err.Error(), Hint: "name the file that cordon certify wrote with -o, or a proof's folder"}
	}
	if err = to.call(ctx, http.MethodPost, "v1/reports", "application/json", envelope, &done); err == nil && done.ID == "" {
		err = errors.New("the server did not say that it kept the report")
	}
	return done, err
}

// ReceiveReport verifies a report against the registered hosts, and keeps it whether or not it passed.
func ReceiveReport(d operator.Service, text []byte) (PushedReport, error) {
	envelope := certify.EnvelopeIn(text)
	h, err := d.SignerOf(envelope)
	if err != nil {
		return PushedReport{}, err
	}
	key, err := proof.DecodeKey(h.Key)
	if err != nil {
		return PushedReport{}, err
	}
	r, err := certify.Open(envelope, key)
	if err != nil {
		return PushedReport{}, gate.Refuse(policy.InvalidRequest, "the report does not verify: "+err.Error(), "")
	}
	u, fresh, err := d.KeepReport(h, envelope, summarise(r))
	return PushedReport{u.ID, u.Host, u.Tenant, r.Kind, r.Passed(), !fresh}, err
}

func summarise(r *certify.Report) store.Upload {
	u := store.Upload{Claims: []string{}, NonClaims: r.NonClaims, Report: &store.UploadedReport{
		Kind: r.Kind, Subject: r.Subject, Binary: r.Binary, Kernel: r.Kernel, Contract: r.Contract, Ended: r.Ended, Passed: r.Passed(), Unmet: []string{},
	}}
	for _, c := range r.Checks {
		if c.Status == certify.Pass {
			u.Claims = append(u.Claims, c.ID+": "+c.Claim)
		} else {
			u.Report.Unmet = append(u.Report.Unmet, fmt.Sprintf("%s %s: %s", c.Status.Words(), c.ID, c.Detail))
		}
	}
	return u
}
