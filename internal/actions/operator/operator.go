// Package operator is what operators do: grant, stop, and say who may review.
//
// Each act is durable and in the site log before it returns. The package assumes
// that its caller has made sure who the operator is, and acts on no target.
package operator

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// The bounds of a lease, for a run or a tenant.
const (
	DefaultLease = time.Hour
	MaxLease     = 24 * time.Hour
)

// A Service acts in one operator's name. What it will not do, it says with a *gate.Refusal.
type Service struct {
	Store *store.Store
	By    string
	// Tenants keeps the names and hosts of other tenants from an operator who is limited to some.
	// It is for the caller to check that the tenant, run or action which it names is within them.
	Tenants store.TenantLimit
}

// act commits a change, and lets every process know.
func (d Service) act(change func(*store.Tx) error) error {
	if err := d.Store.Atomically(change); err != nil {
		return err
	}
	return d.Store.Peers.NotifyChange()
}

func (d Service) event(kind, resource, outcome string, detail map[string]any) proof.Event {
	return proof.Event{Kind: kind, Actor: d.By, Resource: resource, Outcome: outcome, Detail: detail}
}

func invalid(format string, args ...any) error {
	return gate.Refuse(policy.InvalidRequest, fmt.Sprintf(format, args...), "")
}

func conflict(format string, args ...any) error {
	return gate.Refuse(policy.Conflict, fmt.Sprintf(format, args...), "")
}

// CheckName refuses a name that could be taken for another, or for a flag.
func CheckName(what, name string) error {
	odd := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._@+:-", r)
	}
	if name == "" || len(name) > 128 || strings.ContainsFunc(name, odd) || strings.ContainsAny(name[:1], ".@+:-") {
		return invalid("%.140q cannot be the name of %s: use up to 128 ASCII letters, digits and ._@+:- and begin with a letter or digit", name, what)
	}
	return nil
}

// CheckActor refuses an actor that a run cannot have.
func CheckActor(a proof.Actor) error {
	const mostAttrs, longestAttr = 64, 4096
	if err := CheckName("an actor", a.Name); err != nil {
		return err
	} else if len(a.Attrs) > mostAttrs {
		return invalid("an actor can have %d attributes at most", mostAttrs)
	}
	for key, value := range a.Attrs {
		if err := CheckName("an attribute", key); err != nil {
			return err
		} else if len(value) > longestAttr || !utf8.ValidString(value) {
			return invalid("the attribute %s must be UTF-8, of at most %d bytes", key, longestAttr)
		}
	}
	return CheckName("a tenant", a.Tenant)
}

func checkReason(reason string) error {
	if len(reason) > proof.MaxReason {
		return invalid("the reason is over the limit of %d bytes", proof.MaxReason)
	}
	return nil
}

func leaseEnd(ttl time.Duration) (time.Time, error) {
	if ttl <= 0 || ttl > MaxLease {
		return time.Time{}, invalid("a lease must be above zero and at most 24h, not %s; renew it to go on longer", ttl)
	}
	return time.Now().Add(ttl), nil
}

// Tidy deletes the tenants and ends the granted runs whose leases are over.
func Tidy(s *store.Store) error {
	var due bool
	d := Service{Store: s, By: "cordon"}
	err := s.View(func(tx *store.Tx) error {
		tenants, runs, err := lapsed(tx)
		due = len(tenants)+len(runs) > 0
		return err
	})
	if err != nil || !due {
		return err
	}
	return d.act(func(tx *store.Tx) error {
		tenants, runs, err := lapsed(tx)
		for _, r := range runs {
			if err == nil {
				err = d.endGrant(tx, r.ID, store.Finished)
			}
		}
		for _, t := range tenants {
			if err == nil {
				err = d.removeTenant(tx, t, "expired")
			}
		}
		return err
	})
}

func lapsed(tx *store.Tx) (tenants []store.Tenant, runs []store.Run, err error) {
	now := time.Now()
	err = store.Tenants.Each(tx, func(_ string, t store.Tenant) {
		if t.Deleted.IsZero() && !t.Live(now) {
			tenants = append(tenants, t)
		}
	})
	if err == nil {
		runs, err = tx.Lapsed(now)
	}
	return tenants, runs, err
}
