package store

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// The tables of the console. A bearer value is kept only as its digest.
const (
	Signers  Table[Signer]  = "signer"  // by Account.ID
	Sessions Table[Session] = "session" // by the cookie's digest
	Tickets  Table[Ticket]  = "ticket"  // by the ticket's digest
	Consoles Table[string]  = "console" // under LastConsole
)

// LastConsole names the URL of the console that started last.
const LastConsole = "last"

// An Account is who may sign in: a registered reviewer, or the local user.
type Account struct {
	Name  string    `json:"name"`
	Local bool      `json:"local,omitempty"`
	Added time.Time `json:"added,omitzero"` // tells a reviewer from an earlier one of that name
}

// A Signer is how an account signs in the console.
type Signer struct {
	Passkeys []Passkey `json:"passkeys,omitempty"`
	Attested bool      `json:"attested,omitempty"` // it has given a verdict with no passkey
	Reset    time.Time `json:"reset,omitzero"`     // sessions and links from before this are void
}

// A Passkey is a WebAuthn credential.
type Passkey struct {
	ID    []byte    `json:"id"`
	Key   string    `json:"key"`   // as in a proof.Assertion
	Party string    `json:"party"` // the host name for which it signs
	Added time.Time `json:"added"`
}

// A Session is one browser that has signed in.
type Session struct {
	Account Account   `json:"account"`
	CSRF    string    `json:"csrf"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
}

// A Purpose says what a ticket is good for.
type Purpose string

// The purposes of a ticket.
const (
	ForLink    Purpose = "link"    // signing in
	ForOIDC    Purpose = "oidc"    // coming back from the identity provider
	ForVerdict Purpose = "verdict" // signing one statement with a passkey
	ForPasskey Purpose = "passkey" // registering one
)

// A Ticket is a step that was begun, and can be finished once.
type Ticket struct {
	Purpose Purpose   `json:"purpose"`
	Account Account   `json:"account,omitzero"`
	Holder  string    `json:"holder,omitempty"` // the digest of a cookie that must come with it
	Data    []byte    `json:"data,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
}

// A Rank says what a person may do. Each includes those before it.
type Rank string

// The ranks, which users know as roles.
const (
	RankViewer   Rank = "viewer"   // reads
	RankReviewer Rank = "reviewer" // approves and denies
	RankOperator Rank = "operator" // pauses, resumes, revokes, settles, applies and discards
)

func (r Rank) level() int { return slices.Index([]Rank{RankViewer, RankReviewer, RankOperator}, r) }

// Known reports whether r is one of the ranks.
func (r Rank) Known() bool { return r.level() >= 0 }

// Rank returns the reviewer's role. One registered before there were roles reviews.
func (r Reviewer) Rank() Rank { return cmp.Or(r.Role, RankReviewer) }

// Holds reports whether the reviewer has this rank or a higher one.
func (r Reviewer) Holds(rank Rank) bool { return rank.Known() && r.Rank().level() >= rank.level() }

// Covers reports whether the reviewer's role holds for a tenant. "" stands for all of them.
func (r Reviewer) Covers(tenant string) bool {
	return len(r.Tenants) == 0 || slices.Contains(r.Tenants, tenant)
}

// Account returns the account with which the reviewer signs in.
func (r Reviewer) Account() Account { return Account{Name: r.Name, Added: r.Added} }

// ID keeps the local user apart from any reviewer, whose name has no space.
func (a Account) ID() string {
	if a.Local {
		return "local " + strings.ToLower(a.Name)
	}
	return strings.ToLower(a.Name)
}

// Has reports whether one of the passkeys has this public key.
func (s Signer) Has(key string) bool {
	return slices.ContainsFunc(s.Passkeys, func(p Passkey) bool { return p.Key == key })
}

// ShownState is the state under which the console lists a run. A revoked
// sandbox keeps the state of its files, but is listed as revoked.
func (r Run) ShownState() State {
	if !r.Revoked.IsZero() {
		return Revoked
	}
	return r.State
}

// ShownRuns is Runs, with f.State taken as a ShownState.
func (s *Store) ShownRuns(f Filter) (runs []Run, err error) {
	if f.State == "" {
		return s.Runs(f)
	}
	revoked := " AND revoked = 0"
	if f.State == Revoked {
		f.State, revoked = "", " AND (revoked <> 0 OR state = 'revoked')"
	}
	err = s.db.Read(func(q sqldb.Conn) (err error) {
		var last Run
		if f.Before != "" {
			if last, err = readRun(q, f.Before); err != nil {
				return err
			}
		}
		where, args := f.where(f.Tenant, last)
		var marks []string
		for _, tenant := range f.Tenants {
			args = append(args, tenant)
			marks = append(marks, "$"+strconv.Itoa(len(args)))
		}
		if len(marks) > 0 {
			where += " AND tenant IN (" + strings.Join(marks, ", ") + ")"
		}
		runs, err = selectRuns(q, f.Limit, where+revoked, args...)
		return err
	})
	return runs, err
}

// LogSize returns the number of a log's newest event.
func (s *Store) LogSize(id string) (int64, error) {
	h, err := s.head(id)
	if err != nil {
		return 0, err
	}
	return h.tree.Size(), nil
}
