// Package web serves a board as pages, and as JSON under /api.
//
// Pages know a caller by a cookie and the API by a bearer token. Neither has an operator's route.
// It speaks plain HTTP, so off loopback it needs a proxy that ends TLS.
package web

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/examples/forum/board"
)

const (
	cookieName = "forum_session"
	maxLogin   = 4 << 10
	maxText    = 1 << 20 // room for the longest body, with each byte escaped
	maxUpload  = board.Quota + maxText
)

// An access is who may use a route. The zero value needs a login.
type access int

const (
	members access = iota
	anyone
)

type site struct {
	board *board.Board
	limits
}

// A request is one from a known caller, or a visitor.
type request struct {
	*http.Request
	caller board.Caller
	token  string
}

// A handler returns the value that the API sends as JSON. A page's handler answers by itself.
type handler func(http.ResponseWriter, request) (any, error)

// Handler returns the forum.
func Handler(b *board.Board) http.Handler {
	s, mux := &site{b, newLimits()}, http.NewServeMux()
	for _, route := range []struct {
		pattern string
		access  access
		maxBody int64
		handle  handler
	}{
		{"GET /{$}", anyone, 0, s.indexPage},
		{"GET /posts/{id}", anyone, 0, s.postPage},
		{"GET /posts/{id}/pdf", anyone, 0, s.download},
		{"POST /login", anyone, maxLogin, s.loginForm},
		{"POST /logout", members, 0, goHome(s.logout)},
		{"POST /posts", members, maxUpload, goHome(s.upload)},
		{"POST /posts/{id}/delete", members, 0, goHome(s.remove)},

		{"POST /api/login", anyone, maxLogin, s.login},
		{"POST /api/logout", members, 0, s.logout},
		{"POST /api/assistant-token", members, 0, s.assistantToken},
		{"GET /api/account", members, 0, s.account},
		{"GET /api/posts", anyone, 0, s.list},
		{"GET /api/posts/{id}", anyone, 0, s.get},
		{"GET /api/posts/{id}/pdf", anyone, 0, s.download},
		{"POST /api/posts", members, maxText, s.post},
		{"POST /api/papers", members, maxUpload, s.upload},
		{"DELETE /api/posts/{id}", members, 0, s.remove},
	} {
		mux.Handle(route.pattern, http.MaxBytesHandler(s.serve(route.access, route.handle), route.maxBody))
	}
	return http.NewCrossOriginProtection().Handler(mux)
}

func (s *site) serve(who access, handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// No script runs on any page, even if escaping should fail.
		w.Header().Set("Content-Security-Policy", "default-src 'none'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		var answer any
		known, err := s.identify(r, who) // before any of the body is read
		if err == nil {
			answer, err = handle(w, known)
		}
		if err != nil {
			refuse(w, r, err)
		} else if answer != nil {
			sendJSON(w, http.StatusOK, answer)
		}
	}
}

func isAPI(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/api/") }

func (s *site) identify(r *http.Request, who access) (known request, err error) {
	known.Request = r
	if isAPI(r) {
		known.token = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	} else if cookie, err := r.Cookie(cookieName); err == nil {
		known.token = cookie.Value
	}
	known.caller, err = s.board.Authenticate(known.token)
	if who == anyone && errors.Is(err, board.ErrUnauthenticated) {
		err = nil
	}
	return known, err
}

func postID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || id < 1 {
		return 0, fmt.Errorf("%w: a post's id is a whole number above zero", board.ErrInvalid)
	}
	return id, nil
}

var statuses = map[error]int{
	board.ErrInvalid:         http.StatusBadRequest,
	board.ErrUnauthenticated: http.StatusUnauthorized,
	board.ErrForbidden:       http.StatusForbidden,
	board.ErrNotFound:        http.StatusNotFound,
	board.ErrConflict:        http.StatusConflict,
	board.ErrQuota:           http.StatusRequestEntityTooLarge,
	errTooLarge:              http.StatusRequestEntityTooLarge,
	errBusy:                  http.StatusTooManyRequests,
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	status, message := http.StatusInternalServerError, "the forum failed; its log says why"
	for reason, code := range statuses {
		if errors.Is(err, reason) {
			status, message = code, err.Error()
		}
	}
	if status == http.StatusInternalServerError {
		log.Printf("%s: %q", r.Pattern, err)
	}
	if isAPI(r) {
		sendJSON(w, status, map[string]string{"error": message})
	} else {
		http.Error(w, message, status)
	}
}
