package console

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/cordon-run/cordon/internal/actions/egress/cookiefilter"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// OIDC names an identity provider. The zero value is none.
type OIDC struct{ Issuer, ClientID, ClientSecret string }

const (
	// oidcCookie ties a sign-in to the browser that began it, and is its PKCE verifier.
	oidcCookie     = cookiefilter.SignIn
	providerWithin = 10 * time.Second
)

type provider struct {
	OIDC
	found atomic.Pointer[oidc.Provider]
}

func newProvider(o OIDC) (*provider, error) {
	if o == (OIDC{}) {
		return nil, nil
	}
	u, err := url.Parse(o.Issuer)
	if err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()) {
		return nil, &statedir.InputError{Msg: "the OIDC issuer must be an https URL, or http on loopback"}
	} else if o.ClientID == "" {
		return nil, &statedir.InputError{Msg: "OIDC needs a client id"}
	}
	return &provider{OIDC: o}, nil
}

// reach asks the provider about itself on first use, so that a gateway starts while it is down.
func (v *visit) reach() (context.Context, *oidc.Provider, *oauth2.Config, error) {
	p := v.provider
	if p == nil {
		return nil, nil, nil, gate.Refuse(policy.NotFound, "this console has no identity provider", "sign in with: cordon console link")
	}
	ctx, found := oidc.ClientContext(v.r.Context(), &http.Client{Timeout: providerWithin}), p.found.Load()
	if found == nil {
		var err error
		if found, err = oidc.NewProvider(ctx, p.Issuer); err != nil {
			return nil, nil, nil, v.providerFailed(policy.Unavailable, "the identity provider cannot be reached", err)
		}
		p.found.Store(found)
	}
	return ctx, found, &oauth2.Config{ClientID: p.ClientID, ClientSecret: p.ClientSecret, Endpoint: found.Endpoint(),
		RedirectURL: v.origin + "/console/oidc/callback", Scopes: []string{oidc.ScopeOpenID, "email"}}, nil
}

// providerFailed keeps the provider's words from a stranger, as they may quote the client's secret.
func (v *visit) providerFailed(code policy.Code, what string, err error) error {
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = fmt.Errorf("HTTP %d %.80s", refused.Response.StatusCode, refused.ErrorCode)
	}
	v.site.Notify(fmt.Sprintf("console: %s: %.300v", what, err))
	return gate.Refuse(code, what, "the server's log says why")
}

func nonceOf(verifier string) string { return proof.Digest([]byte("nonce " + verifier)) }

func (v *visit) beginOIDC() error {
	if err := v.limits.take("oidc", oidcRate, oidcBurst); err != nil {
		return err
	}
	_, _, config, err := v.reach()
	if err != nil {
		return err
	}
	verifier := operator.NewSecret()
	state, err := v.issue(store.ForOIDC, verifier, []byte(ownPage(v.query("next"))))
	if err != nil {
		return err
	}
	v.setCookie(oidcCookie, verifier, time.Hour)
	return v.goTo(config.AuthCodeURL(state, oidc.Nonce(nonceOf(verifier)), oauth2.S256ChallengeOption(verifier)))
}

func (v *visit) finishOIDC() error {
	verifier := v.cookie(oidcCookie)
	t, err := operator.Redeem(v.store, store.ForOIDC, v.query("state"), verifier)
	if err != nil {
		return err
	}
	v.setCookie(oidcCookie, "", -time.Second)
	if v.query("error") != "" {
		return gate.Refuse(policy.Unauthenticated, fmt.Sprintf("the identity provider answered %.80q", v.query("error")), "")
	}
	id, err := v.exchange(verifier)
	if err != nil {
		return err
	}
	cookie, err := operator.SignInAs(v.store, id)
	if err != nil {
		return err
	}
	return v.enter(cookie, string(t.Data))
}

func (v *visit) exchange(verifier string) (id operator.Identity, err error) {
	ctx, found, config, err := v.reach()
	if err != nil {
		return id, err
	}
	tokens, err := config.Exchange(ctx, v.query("code"), oauth2.VerifierOption(verifier))
	if err != nil {
		return id, v.providerFailed(policy.Unauthenticated, "the identity provider did not take the code", err)
	}
	var claims emailClaims
	raw, _ := tokens.Extra("id_token").(string)
	token, err := found.Verifier(&oidc.Config{ClientID: config.ClientID}).Verify(ctx, raw)
	if err == nil && token.Nonce != nonceOf(verifier) {
		err = errors.New("it has another sign-in's nonce")
	} else if err == nil {
		err = token.Claims(&claims)
	}
	if err != nil {
		return id, v.providerFailed(policy.Unauthenticated, "the identity provider's token is not valid", err)
	}
	if claims.Email == "" && found.UserInfoEndpoint() != "" {
		if claims, err = askUserInfo(ctx, found, tokens, token.Subject); err != nil {
			// A reviewer who is known by their subject needs no address, so the sign-in goes on without one.
			v.site.Notify(fmt.Sprintf("console: the identity provider's UserInfo gave no address: %v", err))
		}
	}
	return operator.Identity{Subject: token.Subject, Email: claims.Email, EmailVerified: claims.Verified == true || claims.Verified == "true"}, nil
}

type emailClaims struct {
	Email    string `json:"email"`
	Verified any    `json:"email_verified"` // some send a string
}

// askUserInfo takes an answer only if it is about the subject of the verified ID token.
func askUserInfo(ctx context.Context, from *oidc.Provider, tokens *oauth2.Token, subject string) (emailClaims, error) {
	info, err := from.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
	if err != nil { // it has the answer's body, which may quote the access token
		return emailClaims{}, fmt.Errorf("%.300s", strings.ReplaceAll(err.Error(), tokens.AccessToken, "[token]"))
	} else if info.Subject != subject {
		return emailClaims{}, errors.New("its answer is not about the subject of the ID token")
	}
	return emailClaims{info.Email, info.EmailVerified}, nil
}
