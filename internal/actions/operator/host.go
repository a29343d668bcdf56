package operator

import (
	"errors"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// AddHost registers the key of a machine that may push proofs. A name has one key, and a key one name.
func (d Service) AddHost(h store.Host) error {
	if err := errors.Join(CheckName("a host", h.Name), CheckName("a tenant", h.Tenant)); err != nil {
		return err
	}
	h.Added = time.Now()
	return d.Store.Atomically(func(tx *store.Tx) error {
		if _, found, err := store.Hosts.Get(tx, strings.ToLower(h.Name)); err != nil {
			return err
		} else if found {
			return gate.Refuse(policy.Conflict, "there is a host named "+h.Name+" already", "after it has rotated its key: cordon host rekey "+h.Name+" --key FILE")
		}
		return d.saveHost(tx, h, "added")
	})
}

// RekeyHost gives a host another key. Its site log must still extend the remembered one.
func (d Service) RekeyHost(name, key string) error {
	return d.withHost(name, func(tx *store.Tx, h store.Host) error {
		h.Key = key
		return d.saveHost(tx, h, "rekeyed")
	})
}

// ResetHost forgets a host's site log, as after it has lost its state folder.
func (d Service) ResetHost(name string) error {
	return d.withHost(name, func(tx *store.Tx, h store.Host) error {
		h.Size, h.Root, h.Checkpoint = 0, proof.Hash{}, ""
		return d.saveHost(tx, h, "reset")
	})
}

// RemoveHost leaves the proofs that it has pushed.
func (d Service) RemoveHost(name string) error {
	return d.withHost(name, func(tx *store.Tx, h store.Host) error {
		return errors.Join(store.Hosts.Delete(tx, strings.ToLower(name)), tx.Note(d.event(proof.KindHost, h.Name, "removed", map[string]any{"key": h.Key})))
	})
}

func (d Service) withHost(name string, change func(*store.Tx, store.Host) error) error {
	return d.Store.Atomically(func(tx *store.Tx) error {
		h, found, err := store.Hosts.Get(tx, proof.Escape(strings.ToLower(name)))
		if err != nil {
			return err
		} else if !found {
			return gate.Refuse(policy.NotFound, "there is no host "+name, "see: cordon host list")
		}
		return change(tx, h)
	})
}

func (d Service) saveHost(tx *store.Tx, h store.Host, outcome string) error {
	if _, err := proof.DecodeKey(h.Key); err != nil {
		return invalid("the host's key: %v", err)
	}
	all, err := store.Hosts.All(tx)
	for _, other := range all {
		if other.Key == h.Key && other.Name != h.Name {
			return conflict("the host %s has that key already", other.Name)
		}
	}
	return errors.Join(err, store.Hosts.Put(tx, strings.ToLower(h.Name), h),
		tx.Note(d.event(proof.KindHost, h.Name, outcome, map[string]any{"key": h.Key, "tenant": h.Tenant, "ephemeral": h.Ephemeral})))
}

// HostWithKey returns the host that has a key, as proof.EncodeKey writes it.
func HostWithKey(s *store.Store, key string) (store.Host, error) {
	all, err := store.Hosts.List(s)
	if err != nil {
		return store.Host{}, err
	}
	for _, h := range all {
		if h.Key == key {
			return h, nil
		}
	}
	return store.Host{}, UnknownHost()
}

// UnknownHost is the refusal of a key that no host has.
func UnknownHost() error {
	return gate.Refuse(policy.NotFound, "no host is registered with that key", "give the output of cordon key public to the server's operator, for: cordon host add NAME --key FILE")
}
