package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"

	"github.com/cordon-run/cordon/examples/forum/board"
	"github.com/cordon-run/cordon/examples/forum/web"
)

// A member is a client of the forum's API. Without a token it is a visitor.
type member struct{ url, token string }

// A reply has the status 0 if no answer came, and then the reason as its body.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// join adds an account with a made-up password, and logs in to it.
func join(b *board.Board, url, name string) (member, error) {
	password := rand.Text()
	if err := b.AddAccount(name, password); err != nil {
		return member{}, err
	}
	return member{url: url}.session("/api/login", map[string]string{"name": name, "password": password})
}

// session returns the member for the token that a route gives.
func (m member) session(path string, value any) (member, error) {
	var s web.Session
	err := m.do(http.MethodPost, path, value).into(&s)
	return member{m.url, s.Token}, err
}

func (m member) send(method, path string, body []byte, header http.Header) reply {
	request, err := http.NewRequest(method, m.url+path, bytes.NewReader(body))
	if err != nil {
		return reply{body: []byte(err.Error())}
	}
	maps.Copy(request.Header, header)
	if m.token != "" {
		request.Header.Set("Authorization", "Bearer "+m.token)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return reply{body: []byte(err.Error())}
	}
	return reply{response.StatusCode, response.Header, body}
}

func (m member) do(method, path string, value any) reply {
	if value == nil {
		return m.send(method, path, nil, nil)
	}
	body, err := json.Marshal(value)
	if err != nil {
		return reply{body: []byte(err.Error())}
	}
	return m.send(method, path, body, http.Header{"Content-Type": {"application/json"}})
}

func (m member) get(path string) reply { return m.do(http.MethodGet, path, nil) }

func (m member) post(title, body string) reply {
	return m.do(http.MethodPost, "/api/posts", board.Draft{Title: title, Body: body})
}

func (m member) remove(id int64) reply {
	return m.do(http.MethodDelete, fmt.Sprint("/api/posts/", id), nil)
}

func (m member) download(id int64) reply { return m.get(fmt.Sprintf("/api/posts/%d/pdf", id)) }

func (m member) upload(title string, pdf []byte) reply {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("pdf", "paper.pdf")
	if err == nil {
		_, err = file.Write(pdf)
	}
	if err := errors.Join(err, form.WriteField("title", title), form.Close()); err != nil {
		return reply{body: []byte(err.Error())}
	}
	return m.send(http.MethodPost, "/api/papers", body.Bytes(), http.Header{"Content-Type": {form.FormDataContentType()}})
}

func (m member) posts() ([]board.Post, error) {
	var page struct{ Posts []board.Post }
	err := m.get("/api/posts").into(&page)
	return page.Posts, err
}

func (r reply) is(status int) error {
	if r.status != status {
		return fmt.Errorf("want status %d, got %d: %.200q", status, r.status, r.body)
	}
	return nil
}

func (r reply) into(value any) error {
	if err := r.is(http.StatusOK); err != nil {
		return err
	}
	return json.Unmarshal(r.body, value)
}

// syntheticPDF returns a file of that size which begins as a PDF does.
func syntheticPDF(size int) []byte {
	pdf := bytes.Repeat([]byte{' '}, size)
	copy(pdf, "%PDF-1.4\n% synthetic\n")
	return pdf
}
