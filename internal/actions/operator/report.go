package operator

import (
	"errors"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// SignerOf returns the registered host that signed an envelope, if it is of one of the operator's tenants.
func (d Service) SignerOf(envelope []byte) (store.Host, error) {
	e, err := proof.ParseEnvelope(envelope)
	if err != nil {
		return store.Host{}, invalid("it is not a signed report: %v", err)
	}
	all, err := store.Hosts.List(d.Store)
	if err != nil {
		return store.Host{}, err
	}
	for _, h := range all {
		key, _ := proof.DecodeKey(h.Key) // it was checked when it was added
		if proof.KeyID(key) == e.Signatures[0].KeyID && d.Tenants.Covers(h.Tenant) {
			return h, nil
		}
	}
	return store.Host{}, UnknownHost()
}

// KeepReport stores a conformance report that the caller has verified with h's key, and summed
// up in u. The same report again changes nothing, and is not fresh.
func (d Service) KeepReport(h store.Host, envelope []byte, u store.Upload) (kept store.Upload, fresh bool, err error) {
	digest := proof.Digest(envelope)
	u.Received, u.Subject, u.Host, u.Tenant, u.By = time.Now(), strings.ToLower(h.Name)+" "+digest, h.Name, h.Tenant, d.By
	u.ID = store.UploadID(u.Received, store.NewRunID()[:8])
	err = d.Store.Atomically(func(tx *store.Tx) error {
		if now, found, err := store.Hosts.Get(tx, strings.ToLower(h.Name)); err != nil {
			return err
		} else if !found || now.Key != h.Key || now.Tenant != h.Tenant {
			return UnknownHost()
		}
		earlier, _, err := store.Pushed.Get(tx, u.Subject)
		if err != nil {
			return err
		}
		first, repeated, err := store.Uploads.Get(tx, earlier.Upload)
		kept, fresh = first, !repeated
		if repeated || err != nil {
			return err
		}
		if u.Archive, err = tx.Attach(envelope); err != nil {
			return err
		}
		kept = u
		return errors.Join(store.Uploads.Put(tx, u.ID, u), store.Pushed.Put(tx, u.Subject, store.Push{Upload: u.ID, Statement: digest}),
			tx.Note(d.event(proof.KindUpload, h.Name, "accepted", map[string]any{"upload": u.ID, "statement": digest})))
	})
	return kept, fresh, err
}
