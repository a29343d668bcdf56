package operator

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A delivery is a pushed proof on its way into the store.
type delivery struct {
	*proofdir.Archive
	host    store.Host
	site    proof.Checkpoint // zero if it is not anchored
	report  *proofdir.Report
	push    store.Push
	subject string     // its name in store.Pushed
	earlier store.Push // what that held when it was verified
}

// Receive verifies a packed proof against the registered hosts, and keeps it. The same proof again changes nothing, and is not fresh.
func (d Service) Receive(packed []byte) (u store.Upload, fresh bool, err error) {
	in, err := d.verifyDelivery(packed)
	if err == nil {
		packed, err = in.Repack()
	}
	if err == nil {
		err = d.Store.Atomically(func(tx *store.Tx) (err error) {
			u, fresh, err = d.keep(tx, in, packed)
			return err
		})
	}
	switch {
	case errors.Is(err, proofdir.ErrOutdated):
		err = gate.Refuse(policy.Unavailable, err.Error(), "push it again")
	case errors.Is(err, proofdir.ErrContradiction):
		e := d.event(proof.KindUpload, in.host.Name, "contradicted", map[string]any{"shown": in.Anchor.Checkpoint, "remembered": in.host.Checkpoint})
		if failure := d.Store.Atomically(func(tx *store.Tx) error { return tx.Note(e) }); failure != nil {
			return u, false, failure
		}
		err = gate.Refuse(policy.Conflict, err.Error(), "if its state folder was lost or restored, the server's operator accepts that with: cordon host reset "+in.host.Name)
	}
	return u, fresh, err
}

func (d Service) verifyDelivery(packed []byte) (in delivery, err error) {
	if in.Archive, err = proofdir.Unpack(packed); err != nil {
		return in, invalid("%v", err)
	} else if in.host, err = HostWithKey(d.Store, in.Anchor.Key); err != nil {
		return in, err
	} else if !d.Tenants.Covers(in.host.Tenant) {
		return in, UnknownHost()
	}
	key, err := proof.DecodeKey(in.host.Key)
	if err != nil {
		return in, err
	}
	statement, sealed, err := proofdir.Identify(in.Proof)
	options := proofdir.Options{Trust: proof.Trust{{Role: proof.RoleHost, Name: in.host.Name, Key: key}}}
	if err == nil {
		in.report, err = proofdir.Verify(in.Proof, options)
	}
	if err == nil && in.Anchor.Checkpoint != "" {
		in.site, err = in.Anchor.Open(key, sealed)
	} else if err == nil && !in.host.Ephemeral {
		err = fmt.Errorf("%w; push it from the state folder in which it was made", proofdir.ErrForeign)
	}
	if err != nil {
		return in, invalid("the proof does not verify: %v", err)
	}
	in.push, in.subject = store.Push{Statement: statement, Checkpoint: string(sealed)}, strings.ToLower(in.host.Name)+" "+statement
	if in.report.Facts != nil {
		in.subject = strings.ToLower(in.host.Name) + " " + proof.Digest([]byte(in.report.Run))
	}
	var found bool
	if in.earlier, found, err = store.Pushed.Read(d.Store, in.subject); err != nil || !found || in.earlier.Checkpoint == in.push.Checkpoint {
		return in, err
	}
	// A host could seal a rewritten run again, and leave its site log consistent.
	options.Earlier = []byte(in.earlier.Checkpoint)
	if in.report, err = proofdir.Verify(in.Proof, options); err != nil {
		return in, conflict("this proof does not extend the one of the same run that was pushed before: %v", err)
	}
	return in, nil
}

func (d Service) keep(tx *store.Tx, in delivery, packed []byte) (u store.Upload, fresh bool, err error) {
	h, found, err := store.Hosts.Get(tx, strings.ToLower(in.host.Name))
	if err != nil {
		return u, false, err
	} else if !found || h.Key != in.host.Key || h.Ephemeral != in.host.Ephemeral || h.Tenant != in.host.Tenant {
		return u, false, UnknownHost()
	}
	if !h.Ephemeral {
		if err := in.Anchor.Follows(in.site, proof.Checkpoint{Origin: proof.SiteOrigin, Size: h.Size, Root: h.Root}); err != nil {
			return u, false, err
		}
		h.Size, h.Root, h.Checkpoint = in.site.Size, in.site.Root, in.Anchor.Checkpoint
		if err := store.Hosts.Put(tx, strings.ToLower(h.Name), h); err != nil {
			return u, false, err
		}
	}
	switch earlier, _, err := store.Pushed.Get(tx, in.subject); {
	case err != nil:
		return u, false, err
	case earlier.Statement == in.push.Statement:
		if u, found, err = store.Uploads.Get(tx, earlier.Upload); found || err != nil {
			return u, false, err
		}
	case earlier != in.earlier:
		return u, false, proofdir.ErrOutdated
	}
	now, r := time.Now(), in.report
	u = store.Upload{
		ID: store.UploadID(now, store.NewRunID()[:8]), Subject: in.subject, Host: h.Name, Tenant: h.Tenant, Received: now, By: d.By, Anchored: !h.Ephemeral,
		Runs: len(r.Runs), Events: r.Events, Incomplete: r.Incomplete, Claims: r.Claims, NonClaims: r.NonClaims,
	}
	in.push.Upload = u.ID
	if r.Facts != nil {
		u.Run = r.Run
	}
	if u.Archive, err = tx.Attach(packed); err != nil {
		return u, false, err
	}
	return u, true, errors.Join(store.Uploads.Put(tx, u.ID, u), store.Pushed.Put(tx, in.subject, in.push),
		tx.Note(d.event(proof.KindUpload, h.Name, "accepted", map[string]any{"upload": u.ID, "statement": in.push.Statement, "checkpoint": in.Anchor.Checkpoint})))
}
