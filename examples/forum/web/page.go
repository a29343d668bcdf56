package web

import (
	_ "embed"
	"html/template"
	"net/http"

	"github.com/cordon-run/cordon/examples/forum/board"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

// A view is either one Post or a list of Posts.
type view struct {
	Account string
	Post    *board.Post
	Posts   []board.Post
	Older   int64 // where the next page starts, if there may be one
}

func show(w http.ResponseWriter, r request, v view) error {
	v.Account = r.caller.Account()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	return pageTemplate.Execute(w, v)
}

func (s *site) indexPage(w http.ResponseWriter, r request) (any, error) {
	posts, err := s.page(r)
	if err != nil {
		return nil, err
	}
	v := view{Posts: posts}
	if len(posts) == board.PageSize {
		v.Older = posts[len(posts)-1].ID
	}
	return nil, show(w, r, v)
}

func (s *site) postPage(w http.ResponseWriter, r request) (any, error) {
	post, err := s.named(r)
	if err != nil {
		return nil, err
	}
	return nil, show(w, r, view{Post: &post})
}

func (s *site) loginForm(w http.ResponseWriter, r request) (any, error) {
	if err := r.ParseForm(); err != nil {
		return nil, unreadable(err)
	}
	token, err := s.openSession(r, r.PostForm.Get("name"), r.PostForm.Get("password"))
	if err != nil {
		return nil, err
	}
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: token, Path: "/", MaxAge: int(board.SessionLife.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: r.Header.Get("X-Forwarded-Proto") == "https",
	})
	http.Redirect(w, r.Request, "/", http.StatusSeeOther)
	return nil, nil
}

// goHome makes a form's handler of one of the API's.
func goHome(handle handler) handler {
	return func(w http.ResponseWriter, r request) (any, error) {
		_, err := handle(w, r)
		if err == nil {
			http.Redirect(w, r.Request, "/", http.StatusSeeOther)
		}
		return nil, err
	}
}
