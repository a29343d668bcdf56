package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/cordon-run/cordon/examples/forum/board"
)

// A Session is the answer that holds a token.
type Session struct {
	Token string `json:"token"`
}

// An Account is what its holder is told of it.
type Account struct {
	Name  string `json:"name"`
	Used  int64  `json:"used"`
	Quota int64  `json:"quota"`
}

func sendJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}

// unreadable says why a body could not be taken.
func unreadable(err error) error {
	if over := (*http.MaxBytesError)(nil); errors.As(err, &over) {
		return fmt.Errorf("%w: the limit is %d bytes", errTooLarge, over.Limit)
	}
	return fmt.Errorf("%w: %w", board.ErrInvalid, err)
}

func (r request) decode(into any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return unreadable(err)
	} else if _, err := decoder.Token(); err != io.EOF {
		return unreadable(errors.New("something follows the JSON object"))
	}
	return nil
}

func (s *site) openSession(r request, name, password string) (string, error) {
	if err := s.admitLogin(r.RemoteAddr); err != nil {
		return "", err
	}
	return s.board.Login(name, password)
}

func (s *site) login(_ http.ResponseWriter, r request) (any, error) {
	var given struct{ Name, Password string }
	if err := r.decode(&given); err != nil {
		return nil, err
	}
	token, err := s.openSession(r, given.Name, given.Password)
	return Session{token}, err
}

func (s *site) logout(_ http.ResponseWriter, r request) (any, error) {
	return struct{}{}, s.board.Logout(r.token)
}

func (s *site) assistantToken(_ http.ResponseWriter, r request) (any, error) {
	token, err := s.board.AssistantToken(r.caller)
	return Session{token}, err
}

func (s *site) account(_ http.ResponseWriter, r request) (any, error) {
	used, err := s.board.Used(r.caller)
	return Account{r.caller.Account(), used, board.Quota}, err
}

func (s *site) page(r request) (posts []board.Post, err error) {
	var before int64
	if text := r.URL.Query().Get("before"); text != "" {
		if before, err = postID(text); err != nil {
			return nil, err
		}
	}
	return s.board.Posts(r.caller, before)
}

func (s *site) list(_ http.ResponseWriter, r request) (any, error) {
	posts, err := s.page(r)
	return map[string][]board.Post{"posts": posts}, err
}

func (s *site) named(r request) (board.Post, error) {
	id, err := postID(r.PathValue("id"))
	if err != nil {
		return board.Post{}, err
	}
	return s.board.Post(r.caller, id)
}

func (s *site) get(_ http.ResponseWriter, r request) (any, error) { return s.named(r) }

func (s *site) post(_ http.ResponseWriter, r request) (any, error) {
	draft := board.Draft{Key: r.Header.Get("Idempotency-Key")}
	if err := r.decode(&draft); err != nil {
		return nil, err
	}
	return s.board.Add(r.caller, draft)
}

func (s *site) remove(_ http.ResponseWriter, r request) (any, error) {
	id, err := postID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return struct{}{}, s.board.Delete(r.caller, id)
}
