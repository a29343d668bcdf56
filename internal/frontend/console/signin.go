package console

import (
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/egress/cookiefilter"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const sessionCookie = cookiefilter.Session

// mostCookies bounds the cookies of one name that are tried.
const mostCookies = 16

// cookieFor has the port in its name, as browsers share cookies between ports.
// It is Lax so that a link from a chat, or from the identity provider, arrives signed in.
func (v *visit) cookieFor(purpose string) *http.Cookie {
	c := &http.Cookie{Name: purpose, Path: "/console", HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if port := v.origin[strings.LastIndexByte(v.origin, ':')+1:]; strings.Trim(port, "0123456789") == "" {
		c.Name += "_" + port
	}
	if strings.HasPrefix(v.origin, "https:") { // the prefix keeps a sibling domain from setting it
		c.Name, c.Path, c.Secure = "__Host-"+c.Name, "/", true
	} else if v.partitionsCookies() {
		c.Secure, c.Partitioned = true, true
	}
	return c
}

// partitionsCookies reports whether the browser takes a Partitioned cookie over plain HTTP, as Chromium
// and Firefox do on loopback, and Safari does not. Such a cookie is kept for the scheme too. So it
// is not sent to a page that a run publishes with TLS, where package cookiefilter could not blank it.
func (v *visit) partitionsCookies() bool {
	host, browser := (&url.URL{Host: v.r.Host}).Hostname(), v.r.UserAgent()
	return (host == "localhost" || net.ParseIP(host).IsLoopback()) && (strings.Contains(browser, "Chrome/") || strings.Contains(browser, "Firefox/"))
}

func (v *visit) cookie(purpose string) string {
	if c, err := v.r.Cookie(v.cookieFor(purpose).Name); err == nil {
		return c.Value
	}
	return ""
}

// setCookie deletes it if life is below zero.
func (v *visit) setCookie(purpose, value string, life time.Duration) {
	c := v.cookieFor(purpose)
	c.Value, c.MaxAge = value, int(life.Seconds())
	http.SetCookie(v.w, c)
}

// identify looks at the cookie alone. No bearer token opens the console.
//
// A page on another port can set more cookies of this name. Those that are no
// session are passed over, and one that is somebody else's is not obeyed.
func (v *visit) identify() error {
	var failure error = gate.Refuse(policy.Unauthenticated, "you are not signed in", "")
	cookies := v.r.CookiesNamed(v.cookieFor(sessionCookie).Name)
	for _, c := range cookies[max(0, len(cookies)-mostCookies):] { // those with longer paths come first
		person, err := operator.Identify(v.store, c.Value)
		switch {
		case err != nil && v.person == nil && c.Value != "":
			v.session, failure = c.Value, err
		case err != nil:
		case v.person != nil && v.person.Session.Account.ID() != person.Session.Account.ID():
			v.person = nil
			return gate.Refuse(policy.Unauthenticated, "the browser sent the sessions of two people", "clear this site's cookies, and sign in again")
		default:
			v.session, v.person = c.Value, &person
		}
	}
	if v.person == nil {
		return failure
	}
	return nil
}

type signInPage struct {
	frame
	Problem           *problem
	OIDC              bool
	Next, Token, Name string
}

func (v *visit) askToSignIn(p *problem) error {
	page := signInPage{frame: frame{Title: "Sign in"}, OIDC: v.provider != nil}
	if at := v.r.URL.Path; strings.HasPrefix(at, "/console/link") || strings.HasPrefix(at, "/console/oidc") {
		page.Problem = p
	} else {
		page.Next = at
		if v.session != "" {
			page.Problem = p
		}
	}
	if v.r.Method != http.MethodGet {
		page.Next = ""
	}
	return v.send(http.StatusUnauthorized, "signin", page)
}

// offerLink uses nothing up, as chat programs fetch a link to preview it.
func (v *visit) offerLink() error {
	t, err := operator.Peek(v.store, store.ForLink, v.query("token"), "")
	if err != nil {
		return err
	}
	return v.send(http.StatusOK, "signin", signInPage{frame: frame{Title: "Sign in"}, Token: v.query("token"), Name: t.Account.Name})
}

func (v *visit) followLink() error {
	cookie, err := operator.SignInByLink(v.store, v.field("token"))
	if err != nil {
		return err
	}
	return v.enter(cookie, "")
}

func (v *visit) enter(cookie, next string) error {
	if err := v.sweep(); err != nil {
		return err
	}
	v.setCookie(sessionCookie, cookie, operator.SessionLife)
	return v.goTo(ownPage(next))
}

// ownPage returns next if it is a plain path in the console, and otherwise the queue's.
func ownPage(next string) string {
	if rest, ok := strings.CutPrefix(next, "/console/"); ok && len(next) < 200 && path.Clean(next) == next && strings.Trim(rest, "abcdefghijklmnopqrstuvwxyz0123456789/-") == "" {
		return next
	}
	return "/console/"
}

func (v *visit) signOut() error {
	if err := operator.SignOut(v.store, v.session); err != nil {
		return err
	}
	v.setCookie(sessionCookie, "", -time.Second)
	return v.home()
}

func (v *visit) showAccount() error {
	type keyView struct {
		store.Passkey
		Name string
	}
	page := struct {
		Passkeys []keyView
		Reviews  bool
		Barred   *problem
	}{Reviews: v.person.Holds(store.RankReviewer), Barred: problemOf(v.mayAddPasskey())}
	for _, p := range v.person.Passkeys {
		page.Passkeys = append(page.Passkeys, keyView{p, proof.PasskeyID(p.Key)})
	}
	return v.show("account", "Account", "account", page)
}
