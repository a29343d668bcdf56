package operator

import (
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/store"
)

// stepLife is how long a browser has to answer a passkey's prompt, or to come back from an identity provider.
const stepLife = 10 * time.Minute

// NewSecret returns a bearer value of 260 bits, in letters and digits.
func NewSecret() string { return rand.Text() + rand.Text() }

func putTicket(tx *store.Tx, token string, t store.Ticket, ttl time.Duration) error {
	t.Created = time.Now()
	t.Expires = t.Created.Add(ttl)
	return store.Tickets.Put(tx, TokenName(token), t)
}

// Issue begins a step that only the browser with this cookie can finish, on any server.
func Issue(s *store.Store, purpose store.Purpose, cookie string, data []byte) (token string, err error) {
	token = NewSecret()
	return token, s.Atomically(func(tx *store.Tx) error {
		return putTicket(tx, token, store.Ticket{Purpose: purpose, Holder: TokenName(cookie), Data: data}, stepLife)
	})
}

func findTicket(tx *store.Tx, purpose store.Purpose, token, cookie string) (store.Ticket, error) {
	t, found, err := store.Tickets.Get(tx, TokenName(token))
	switch {
	case err != nil:
	case found && t.Purpose == purpose && time.Now().Before(t.Expires) && (purpose == store.ForLink || t.Holder == TokenName(cookie)):
	case purpose == store.ForLink:
		err = signedOut("that link has been used, has expired or is not whole")
	case purpose == store.ForOIDC:
		err = signedOut("that sign-in has been used, took over 10 minutes or began in another browser")
	default:
		err = conflict("that prompt has been answered, took over 10 minutes or began in another session; try again")
	}
	return t, err
}

// Peek returns a ticket that is still good, and leaves it so.
func Peek(s *store.Store, purpose store.Purpose, token, cookie string) (t store.Ticket, err error) {
	err = s.View(func(tx *store.Tx) (err error) {
		t, err = findTicket(tx, purpose, token, cookie)
		return err
	})
	if err != nil && !t.Expires.IsZero() && !time.Now().Before(t.Expires) {
		_ = SweepConsole(s) // so that it stays expired if the clock goes back; it is refused either way
	}
	return t, err
}

// Redeem uses up a ticket. Of several servers that race, one wins.
func Redeem(s *store.Store, purpose store.Purpose, token, cookie string) (t store.Ticket, err error) {
	if _, err := Peek(s, purpose, token, cookie); err != nil { // so that a guess holds up no writer
		return t, err
	}
	err = s.Atomically(func(tx *store.Tx) (err error) {
		if t, err = findTicket(tx, purpose, token, cookie); err != nil {
			return err
		}
		return store.Tickets.Delete(tx, TokenName(token))
	})
	return t, err
}

// SweepConsole deletes the sessions and tickets that have expired.
func SweepConsole(s *store.Store) error {
	return errors.Join(sweep(s, store.Sessions, func(x store.Session) time.Time { return x.Expires }),
		sweep(s, store.Tickets, func(x store.Ticket) time.Time { return x.Expires }))
}

func sweep[T any](s *store.Store, table store.Table[T], expires func(T) time.Time) error {
	over := func(value T) bool { return !time.Now().Before(expires(value)) }
	if all, err := table.List(s); err != nil || !slices.ContainsFunc(all, over) {
		return err
	}
	return s.Atomically(func(tx *store.Tx) error { return deleteWhere(tx, table, over) })
}

func deleteWhere[T any](tx *store.Tx, table store.Table[T], goes func(T) bool) error {
	var names []string
	err := table.Each(tx, func(name string, value T) {
		if goes(value) {
			names = append(names, name)
		}
	})
	for _, name := range names {
		if err == nil {
			err = table.Delete(tx, name)
		}
	}
	return err
}

// signOutAll ends the sessions and voids the tickets that match, by whose they are and when they began.
func signOutAll(tx *store.Tx, match func(store.Account, time.Time) bool) error {
	return errors.Join(deleteWhere(tx, store.Sessions, func(x store.Session) bool { return match(x.Account, x.Created) }),
		deleteWhere(tx, store.Tickets, func(x store.Ticket) bool { return match(x.Account, x.Created) }))
}
