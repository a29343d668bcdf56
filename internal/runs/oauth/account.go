// Package oauth signs a person in to a remote MCP server with OAuth, as the MCP
// specification says, and keeps the tokens fresh for every process that shares a state folder.
//
// Tokens lie in private files and in this process, and are in no error. The package
// assumes that its transport judges each address, as all are the server's choice. It
// cannot tell whether the authorisation server that a person signs in at is the one they meant.
package oauth

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

const (
	renewMargin = time.Minute
	// renewPause follows a renewal that failed or that a rejection forced, since a server can bring those about at will.
	renewPause = 10 * time.Second
)

// An Account is the sign-in to one server. It is safe for concurrent use.
type Account struct {
	target       *contract.Target
	contractFile string
	path         string
	transport    http.RoundTripper
	conceal      func(tokens ...string)
}

// New reads nothing yet. conceal is given each token before its first use.
func New(stateDir, contractFile string, t *contract.Target, transport http.RoundTripper, conceal func(tokens ...string)) *Account {
	name := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", t.URL, t.OAuth.ClientID, t.OAuth.Issuer))
	return &Account{t, contractFile, filepath.Join(stateDir, "oauth", fmt.Sprintf("%x.json", name[:16])), transport, conceal}
}

// A record is a sign-in as it is stored. Tokens go only to the endpoints that it names.
type record struct {
	Resource           string    `json:"resource"`
	TokenEndpoint      string    `json:"token_endpoint"`
	RevocationEndpoint string    `json:"revocation_endpoint,omitempty"`
	Client             client    `json:"client"`
	Access             string    `json:"access_token"`
	Refresh            string    `json:"refresh_token,omitempty"`
	Expires            time.Time `json:"expires,omitzero"`
	RenewAt            time.Time `json:"renew_at,omitzero"`
	PausedUntil        time.Time `json:"paused_until,omitzero"`
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

func (r *record) serves(rejected string) bool { return r.Access != rejected && !passed(r.Expires) }

// Needed returns an error that says how to sign in, and why.
func (a *Account) Needed(why string) error {
	command := "cordon tools --login " + a.target.Name
	if a.contractFile != "" {
		command += " -c " + a.contractFile
	}
	return fmt.Errorf("a sign-in is needed (%s); on the host, run: %s", why, command)
}

// load reads the file for each request, so that a sign-in or sign-out elsewhere counts at once.
func (a *Account) load() (*record, error) {
	raw, err := os.ReadFile(a.path)
	r := new(record)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, a.Needed("nobody is signed in")
	case err != nil:
		return nil, err
	case json.Unmarshal(raw, r) != nil || r.Access == "":
		return nil, a.Needed("the stored one is damaged")
	}
	a.conceal(r.Access, r.Refresh, r.Client.Secret)
	return r, nil
}

func (a *Account) save(r *record) error {
	raw, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return statefile.Place(a.path, raw, os.Rename)
}

// lock keeps two processes from spending one refresh token, which a server takes for theft.
func (a *Account) lock(ctx context.Context) (unlock func(), err error) {
	if err := statefile.MakePrivateDir(filepath.Dir(a.path)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	return coord.LockFile(ctx, a.path+".lock")
}

// Token returns an access token. It renews one that is about to expire, or is the rejected one.
func (a *Account) Token(ctx context.Context, rejected string) (string, error) {
	r, err := a.load()
	if err != nil {
		return "", err
	} else if r.serves(rejected) && !passed(r.RenewAt) {
		return r.Access, nil
	}
	unlock, err := a.lock(ctx)
	if err != nil {
		return "", fmt.Errorf("renew the sign-in: %w", err)
	}
	defer unlock()
	if r, err = a.load(); err != nil { // another process may have renewed it
		return "", err
	} else if r.serves(rejected) && !passed(r.RenewAt) {
		return r.Access, nil
	}
	// Once the request has left, its answer is the only copy of the sign-in.
	if err := a.renew(context.WithoutCancel(ctx), r, r.Access == rejected); err != nil && !r.serves(rejected) {
		return "", err
	}
	return r.Access, nil
}

func (a *Account) renew(ctx context.Context, r *record, forced bool) error {
	if r.Refresh == "" {
		return a.Needed("the last one has ended")
	} else if time.Now().Before(r.PausedUntil) && (forced || r.serves("")) {
		return a.Needed("its token is not accepted, and a renewal was tried a moment ago")
	}
	r.PausedUntil = time.Now().Add(renewPause)
	if err := a.save(r); err != nil { // while a failure still costs nothing
		return fmt.Errorf("a renewed sign-in could not be saved: %w", err)
	}
	err := a.obtain(ctx, r, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {r.Refresh}})
	if refusal, ok := errors.AsType[*serverError](err); ok && refusal.final() {
		r.Refresh = ""
		return errors.Join(a.Needed("the last one could not be renewed: "+err.Error()), a.save(r))
	} else if err != nil {
		return fmt.Errorf("renew the sign-in: %w", err)
	}
	if !forced {
		r.PausedUntil = time.Time{}
	}
	return a.save(r)
}

// Logout forgets the sign-in, if there is one. notRevoked says why the server may still honour its tokens.
func (a *Account) Logout(ctx context.Context) (found bool, notRevoked, err error) {
	unlock, err := a.lock(ctx)
	if err != nil {
		return false, nil, err
	}
	defer unlock()
	r, notRevoked := a.load()
	if err := os.Remove(a.path); errors.Is(err, fs.ErrNotExist) {
		return false, nil, nil
	} else if err != nil || r == nil {
		return true, notRevoked, err
	}
	return true, a.revoke(ctx, r), nil
}
