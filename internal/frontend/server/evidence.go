package server

import (
	"crypto/ed25519"
	"encoding/hex"
	"net/http"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/proofs"
	"github.com/cordon-run/cordon/internal/store"
)

const proofsPath = "/v1/proofs"

func evidenceRoutes() []route {
	return []route{
		{"GET", "/v1/hosts/{id}", uploaders, hostInPath, (*exchange).host},
		{"POST", proofsPath, uploaders, filtered, (*exchange).receive},          // Receive takes only the proofs of hosts that the token covers
		{"POST", "/v1/reports", uploaders, filtered, (*exchange).receiveReport}, // likewise
	}
}

func (x *exchange) findHost() (store.Host, error) {
	key, err := hex.DecodeString(x.id)
	if err != nil || len(key) != ed25519.PublicKeySize {
		return store.Host{}, invalid("a host is named by its public key, as 64 hexadecimal digits")
	}
	return operator.HostWithKey(x.gateway.Store, proof.EncodeKey(key))
}

func (x *exchange) host() error {
	h, err := x.findHost()
	return x.done(object{"name": h.Name, "ephemeral": h.Ephemeral, "size": h.Size, "checkpoint": h.Checkpoint}, err)
}

// receive verifies one proof at a time, so that uploads leave the gate its share of memory and processors.
func (x *exchange) receive() error {
	select {
	case x.verifying <- struct{}{}:
		defer func() { <-x.verifying }()
	case <-x.r.Context().Done():
		return nil
	}
	u, fresh, err := x.asOperator().Receive(x.body)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if fresh {
		status = http.StatusCreated
	}
	return x.reply(status, object{"id": u.ID, "host": u.Host, "tenant": u.Tenant, "run": u.Run, "events": u.Events, "anchored": u.Anchored, "replayed": !fresh})
}

func (x *exchange) receiveReport() error {
	kept, err := proofs.ReceiveReport(x.asOperator(), x.body)
	if err != nil || kept.Replayed {
		return x.done(kept, err)
	}
	return x.reply(http.StatusCreated, kept)
}
