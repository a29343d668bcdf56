package store

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"time"
)

// A Table holds one kind of thing that operators have decided, by name.
type Table[T any] string

// The tables. Their names are stored.
const (
	Pauses     Table[Pause]     = "pause"     // by Pause.Name
	Tenants    Table[Tenant]    = "tenant"    // by name
	Successors Table[Tenant]    = "successor" // by name: the generation and era of one that is used, without a lease, after its deletion
	Reviewers  Table[Reviewer]  = "reviewer"  // by name, in lower case
	Tokens     Table[Token]     = "token"     // by the token's digest
	Pins       Table[Pin]       = "pin"       // by service, target and tool
	Seedings   Table[Seeding]   = "seeding"   // by service, target and tenant
	Expiries   Table[time.Time] = "expiry"    // when a catalog was first found expired, by its digest and its installation's serial

	KeyFiles    Table[[]string] = "key-file"    // where a reviewer's private key has been seen, by its public key
	ExposedKeys Table[string]   = "exposed-key" // the file in which an agent could read one, by its first run and the public key
)

// A Pause stops one tenant, one run or, with neither, everything.
type Pause struct {
	Tenant string    `json:"tenant,omitempty"`
	Run    string    `json:"run,omitempty"`
	Since  time.Time `json:"since"`
	By     string    `json:"by"`
	Reason string    `json:"reason,omitempty"`
}

// Name says what is paused.
func (p Pause) Name() string {
	switch {
	case p.Run != "":
		return "run " + p.Run
	case p.Tenant != "":
		return "tenant " + p.Tenant
	}
	return "everything"
}

// ResumeLine returns the command that lifts it.
func (p Pause) ResumeLine() string {
	switch {
	case p.Run != "":
		return "cordon resume --run " + p.Run
	case p.Tenant != "":
		return "cordon resume --tenant " + p.Tenant
	}
	return "cordon resume"
}

// A Tenant is one that was created. Any other name is a tenant with no seed and no lease.
type Tenant struct {
	Name       string    `json:"name"`
	Seed       string    `json:"seed,omitempty"` // the digest of an attachment
	Generation string    `json:"generation"`     // new at each creation and reset
	Era        string    `json:"era,omitempty"`  // new whenever its idempotency keys are forgotten
	Created    time.Time `json:"created"`
	Expires    time.Time `json:"expires"`
	Deleted    time.Time `json:"deleted,omitzero"`
}

// Live reports whether the tenant may be used at now.
func (t Tenant) Live(now time.Time) bool { return t.Deleted.IsZero() && now.Before(t.Expires) }

// Tenant returns the record of a tenant, and whether it was created. One that was not has at most a generation and an era.
func (tx *Tx) Tenant(name string) (t Tenant, created bool, err error) {
	if t, created, err = Tenants.Get(tx, name); !created && err == nil {
		t, _, err = Successors.Get(tx, name)
	}
	return t, created, err
}

// Tenant is Tx.Tenant.
func (s *Store) Tenant(name string) (Tenant, error) {
	return view(s, func(tx *Tx) (Tenant, error) {
		t, _, err := tx.Tenant(name)
		return t, err
	})
}

// A Seeding says which generation of a tenant an adapter was given.
type Seeding struct {
	Service    string `json:"service"`
	Target     string `json:"target"`
	Tenant     string `json:"tenant"`
	Generation string `json:"generation"`
}

// A Reviewer is a person who may sign in to the console, or approve with a key.
type Reviewer struct {
	Name    string    `json:"name"`
	Key     string    `json:"key,omitempty"` // as proof.EncodeKey writes it
	Role    Rank      `json:"role,omitempty"`
	Email   string    `json:"email,omitempty"`   // an identity provider may vouch for this
	Subject string    `json:"subject,omitempty"` // or for this
	Groups  []string  `json:"groups,omitempty"`
	Tenants []string  `json:"tenants,omitempty"` // none: all
	Added   time.Time `json:"added"`
}

// A Role says what a token opens.
type Role string

// The roles.
const (
	Agent    Role = "agent"    // one run
	Monitor  Role = "monitor"  // events, pause and revoke
	Operator Role = "operator" // all but an agent's routes
)

// A Token is what a bearer token stands for. The token itself is not kept.
type Token struct {
	Role    Role        `json:"role"`
	Run     string      `json:"run,omitempty"`
	Name    string      `json:"name,omitempty"`
	Created time.Time   `json:"created"`
	Tenants TenantLimit `json:"tenants,omitempty"`
	Expires time.Time   `json:"expires,omitzero"`
	Lapsed  bool        `json:"lapsed,omitempty"` // it was refused as expired, and stays so if the clock goes back
}

// A Pin is a target's definition of a tool, as it was accepted.
type Pin struct {
	Digest      string          `json:"digest"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	Input       json.RawMessage `json:"input,omitempty"`
	Output      json.RawMessage `json:"output,omitempty"`
	Annotations json.RawMessage `json:"annotations,omitempty"`
}

// Get returns the value under a name, and whether there is one.
func (t Table[T]) Get(tx *Tx, name string) (value T, found bool, err error) {
	var body []byte
	found, err = tx.q.Get(`SELECT body FROM records WHERE kind = $1 AND name = $2`, []any{string(t), name}, &body)
	if found {
		err = t.decode(name, body, &value)
	}
	return value, found && err == nil, err
}

// Read is Get outside a transaction.
func (t Table[T]) Read(s *Store, name string) (value T, found bool, err error) {
	err = s.View(func(tx *Tx) (err error) {
		value, found, err = t.Get(tx, name)
		return err
	})
	return value, found, err
}

// Put stores a value under a name, in place of any other.
func (t Table[T]) Put(tx *Tx, name string, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	clear(tx.authority)
	return tx.writing().Exec(`INSERT INTO records (kind, name, body) VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET body = $3`,
		string(t), name, string(body))
}

// Delete removes a name.
func (t Table[T]) Delete(tx *Tx, name string) error {
	clear(tx.authority)
	return tx.writing().Exec(`DELETE FROM records WHERE kind = $1 AND name = $2`, string(t), name)
}

// Each visits the names and values in the order of the names. visit must not use tx.
func (t Table[T]) Each(tx *Tx, visit func(name string, value T)) error {
	return tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var name string
		var body []byte
		var value T
		err := rows.Scan(&name, &body)
		if err == nil {
			err = t.decode(name, body, &value)
		}
		if err == nil {
			visit(name, value)
		}
		return true, err
	}, `SELECT name, body FROM records WHERE kind = $1 ORDER BY name`, string(t))
}

// All returns the values in the order of their names.
func (t Table[T]) All(tx *Tx) (all []T, err error) {
	err = t.Each(tx, func(_ string, value T) { all = append(all, value) })
	return all, err
}

// List is All outside a transaction.
func (t Table[T]) List(s *Store) ([]T, error) { return view(s, t.All) }

func (t Table[T]) decode(name string, body []byte, into *T) error {
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("the record of %s %q is damaged: %w", string(t), name, err)
	}
	return nil
}
