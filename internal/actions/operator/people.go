package operator

import (
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// AddReviewer registers a person, and their key if they have one. No two share a name, key or identity.
func (d Service) AddReviewer(r store.Reviewer) (err error) {
	if r.Key != "" {
		if r.Key, err = d.reviewerKey(r.Key); err != nil {
			return err
		}
	}
	r.Role, r.Added = r.Rank(), time.Now()
	return d.act(func(tx *store.Tx) error {
		if other, found, err := store.Reviewers.Get(tx, r.Account().ID()); err != nil {
			return err
		} else if found {
			return conflict("the reviewer %s has that name or key already; remove them first", other.Name)
		}
		return d.putReviewer(tx, r, "added")
	})
}

func (d Service) reviewerKey(text string) (string, error) {
	key, err := proof.DecodeKey(text)
	if err != nil {
		return "", invalid("the reviewer's key: %v", err)
	}
	local, err := d.Store.ReviewerKey()
	if err != nil {
		return "", err
	} else if key.Equal(local.Public()) || slices.ContainsFunc(d.Store.PublicKeys(), func(host ed25519.PublicKey) bool { return key.Equal(host) }) {
		return "", invalid("that key is Cordon's own, and a reviewer needs one that only they hold")
	}
	return proof.EncodeKey(key), nil
}

func checkReviewer(r store.Reviewer) error {
	const longest = 255
	for _, name := range slices.Concat([]string{r.Name}, r.Groups, r.Tenants) {
		if err := CheckName("a reviewer, group or tenant", name); err != nil {
			return err
		}
	}
	odd := func(r rune) bool { return r <= ' ' || r > '~' }
	switch {
	case !r.Rank().Known():
		return invalid("the role %.40q is not viewer, reviewer or operator", r.Role)
	case r.Email != "" && !strings.Contains(strings.Trim(r.Email, "@"), "@"):
		return invalid("%.80q is not an email address", r.Email)
	case len(r.Email) > longest || len(r.Subject) > longest || strings.ContainsFunc(r.Email+r.Subject, odd):
		return invalid("an email address or a subject is at most %d ASCII characters, with no space", longest)
	}
	return nil
}

func (d Service) putReviewer(tx *store.Tx, r store.Reviewer, outcome string) error {
	if err := checkReviewer(r); err != nil {
		return err
	}
	all, err := store.Reviewers.All(tx)
	for _, other := range all {
		switch {
		case other.Name == r.Name:
		case r.Key != "" && other.Key == r.Key:
			return conflict("the reviewer %s has that name or key already; remove them first", other.Name)
		case r.Email != "" && strings.EqualFold(other.Email, r.Email), r.Subject != "" && other.Subject == r.Subject:
			return conflict("the reviewer %s has that email address or subject already", other.Name)
		}
	}
	detail := map[string]any{"key": r.Key, "role": string(r.Rank()), "groups": r.Groups, "tenants": r.Tenants, "email": r.Email, "subject": r.Subject}
	return errors.Join(err, store.Reviewers.Put(tx, r.Account().ID(), r), tx.Note(d.event(proof.KindReviewer, r.Name, outcome, detail)))
}

func findReviewer(tx *store.Tx, name string) (store.Reviewer, error) {
	r, found, err := store.Reviewers.Get(tx, strings.ToLower(name))
	if err == nil && !found {
		err = gate.Refuse(policy.NotFound, "there is no reviewer "+name, "see: cordon reviewer list")
	}
	return r, err
}

// ChangeReviewer changes all but a reviewer's name and key. It holds from their next request on.
func (d Service) ChangeReviewer(name string, change func(*store.Reviewer)) (r store.Reviewer, err error) {
	err = d.act(func(tx *store.Tx) error {
		was, err := findReviewer(tx, name)
		r = was
		if err != nil {
			return err
		}
		change(&r)
		r.Name, r.Key, r.Added = was.Name, was.Key, was.Added
		return d.putReviewer(tx, r, "changed")
	})
	return r, err
}

// RemoveReviewer also voids their sessions, their passkeys and their approvals that have not been used.
func (d Service) RemoveReviewer(name string) error {
	return d.act(func(tx *store.Tx) error {
		r, err := findReviewer(tx, name)
		if err != nil {
			return err
		}
		id := r.Account().ID()
		return errors.Join(store.Reviewers.Delete(tx, id), store.Signers.Delete(tx, id),
			tx.Note(d.event(proof.KindReviewer, r.Name, "removed", map[string]any{"key": r.Key})))
	})
}
