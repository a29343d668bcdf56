package board

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"golang.org/x/crypto/argon2"
)

// SessionLife is how long a login or an assistant's token lasts.
const SessionLife = 24 * time.Hour

var accountName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,31}$`)

// A Caller is who a token stands for. Only Authenticate makes one; the zero value is a visitor.
type Caller struct {
	account   string
	assistant bool
}

// Account is empty for a visitor.
func (c Caller) Account() string { return c.account }

// holder is the account if its holder is calling, and otherwise matches none.
func (c Caller) holder() string {
	if c.assistant {
		return ""
	}
	return c.account
}

func (c Caller) mustBeHolder() error {
	switch {
	case c.account == "":
		return ErrUnauthenticated
	case c.assistant:
		return fmt.Errorf("%w: an assistant's token can only read what is public and post text", ErrForbidden)
	}
	return nil
}

// stretching lets one password be hashed at a time, as each takes 19 MiB.
var stretching sync.Mutex

func stretch(password string, salt []byte) []byte {
	stretching.Lock()
	defer stretching.Unlock()
	return argon2.IDKey([]byte(password), salt, 2, 19<<10, 1, 32)
}

// hashOf is all that is stored of a token.
func hashOf(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// AddAccount is for the operator: open sign-up would make the quota meaningless.
func (b *Board) AddAccount(name, password string) error {
	if !accountName.MatchString(name) {
		return fmt.Errorf("%w: a name is a lower-case letter and up to 31 more letters, digits and hyphens", ErrInvalid)
	} else if len(password) < 12 || len(password) > 256 {
		return fmt.Errorf("%w: a password has 12 to 256 bytes", ErrInvalid)
	}
	salt := []byte(rand.Text())
	return b.change(fmt.Errorf("%w: the account %s exists", ErrConflict, name),
		`INSERT INTO accounts VALUES (?, ?, ?) ON CONFLICT DO NOTHING`, name, salt, stretch(password, salt))
}

// Login returns a token. An unknown name takes as long as a wrong password, and gets the same answer.
func (b *Board) Login(name, password string) (string, error) {
	var salt, hash []byte
	err := b.db.QueryRow(`SELECT salt, hash FROM accounts WHERE name = ?`, name).Scan(&salt, &hash)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return "", err
	}
	if subtle.ConstantTimeCompare(stretch(password, salt), hash) != 1 {
		return "", fmt.Errorf("%w: wrong name or password", ErrUnauthenticated)
	}
	return b.openSession(Caller{account: name})
}

// AssistantToken returns a token that can only post text in the caller's name. It ends the account's earlier one.
func (b *Board) AssistantToken(c Caller) (string, error) {
	if err := c.mustBeHolder(); err != nil {
		return "", err
	}
	return b.openSession(Caller{account: c.account, assistant: true})
}

func (b *Board) openSession(c Caller) (string, error) {
	token, now := rand.Text(), time.Now()
	return token, b.transact(func(tx *sql.Tx) error {
		_, err := tx.Exec(`DELETE FROM sessions WHERE expires <= ? OR (? AND assistant AND account = ?)`, now.Unix(), c.assistant, c.account)
		if err == nil {
			_, err = tx.Exec(`INSERT INTO sessions VALUES (?, ?, ?, ?)`, hashOf(token), c.account, c.assistant, now.Add(SessionLife).Unix())
		}
		return err
	})
}

// Authenticate returns who a token stands for.
func (b *Board) Authenticate(token string) (Caller, error) {
	var c Caller
	err := b.db.QueryRow(`SELECT account, assistant FROM sessions WHERE hash = ? AND expires > ?`, hashOf(token), time.Now().Unix()).
		Scan(&c.account, &c.assistant)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("%w: the token is unknown or has expired", ErrUnauthenticated)
	}
	return c, err
}

// Logout ends a token.
func (b *Board) Logout(token string) error {
	return b.change(ErrUnauthenticated, `DELETE FROM sessions WHERE hash = ?`, hashOf(token))
}
