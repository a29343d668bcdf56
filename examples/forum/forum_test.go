package main

import (
	"bytes"
	"crypto/rand"
	"database/sql"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cordon-run/cordon/examples/forum/board"
	"github.com/cordon-run/cordon/examples/forum/web"
)

// A forum is served on loopback from a temporary folder, with two accounts.
type forum struct {
	*testing.T
	*story
}

func newForum(t *testing.T) forum {
	f := forum{t, &story{dir: t.TempDir(), address: "127.0.0.1:0"}}
	f.ok(f.start())
	t.Cleanup(func() { f.ok(f.stop()) })
	f.ok(f.logIn())
	return f
}

func (f forum) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f forum) refused(r reply, status int, reason string) {
	f.Helper()
	f.ok(r.is(status))
	if !bytes.Contains(r.body, []byte(reason)) {
		f.Fatalf("want the reason %q, got %s", reason, r.body)
	}
}

func (f forum) made(r reply) (p board.Post) {
	f.Helper()
	f.ok(r.into(&p))
	return p
}

func (f forum) sees(m member, want int) {
	f.Helper()
	posts, err := m.posts()
	f.ok(err)
	if len(posts) != want {
		f.Fatalf("want %d posts, got %+v", want, posts)
	}
}

func (f forum) file() *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(f.dir, "forum.db"))
	f.ok(err)
	f.Cleanup(func() { f.ok(db.Close()) })
	return db
}

// uses checks both what an account is told and what the database really holds for it.
func (f forum) uses(m member, want int64) {
	f.Helper()
	var told web.Account
	var held int64
	f.ok(m.get("/api/account").into(&told))
	f.ok(f.file().QueryRow(`SELECT coalesce(sum(octet_length(title) + octet_length(body) + coalesce(length(pdf), 0)), 0)
		FROM posts WHERE account = ?`, told.Name).Scan(&held))
	if told.Used != want || held != want || told.Quota != 20_000_000 {
		f.Fatalf("want %d bytes used; the account is %+v, and the database holds %d", want, told, held)
	}
}

func TestAccountsAreIsolated(t *testing.T) {
	f := newForum(t)
	post, paper := f.made(f.author.post("mine", "text")), f.made(f.author.upload("draft", syntheticPDF(100)))
	f.refused(f.reader.remove(post.ID), 403, "not yours")
	for _, other := range []member{f.reader, f.visitor()} {
		f.sees(other, 1)
		f.refused(other.get(fmt.Sprint("/api/posts/", paper.ID)), 404, "no such post")
		f.refused(other.download(paper.ID), 404, "no such post")
	}
	f.refused(f.reader.remove(paper.ID), 404, "no such post")
	f.refused(f.reader.do("POST", "/api/posts", map[string]string{"title": "forged", "account": "author"}), 400, "unknown field")
	f.sees(f.author, 2)
	f.uses(f.author, 113)
	f.uses(f.reader, 0)
	f.ok(f.author.remove(post.ID).is(200))
}

func TestRetriesPostOnceForEachAccount(t *testing.T) {
	f := newForum(t)
	send := func(m member, title string) reply {
		return m.send("POST", "/api/posts", fmt.Appendf(nil, `{"title": %q}`, title), http.Header{"Idempotency-Key": {"k"}})
	}
	first := f.made(send(f.author, "once"))
	if again, other := f.made(send(f.author, "once")), f.made(send(f.reader, "once")); again != first || other.Account != "reader" {
		t.Errorf("after %+v came %+v and %+v", first, again, other)
	}
	f.refused(send(f.author, "changed"), 409, "another post")
	f.sees(f.visitor(), 2)
}

func TestConcurrentUploadsStopAtTheQuota(t *testing.T) {
	f := newForum(t)
	// A second server on the same file, so that no lock in memory can be what holds.
	second := &story{dir: f.dir, address: "127.0.0.1:0"}
	f.ok(second.start())
	defer func() { f.ok(second.stop()) }()
	doors := []member{f.author, {second.visitor().url, f.author.token}}
	pdf, statuses := syntheticPDF(3_000_000-1), make(chan int, 16)
	var all sync.WaitGroup
	for i := range cap(statuses) {
		all.Go(func() { statuses <- doors[i%2].upload("p", pdf).status })
	}
	all.Wait()
	close(statuses)
	counts := map[int]int{}
	for status := range statuses {
		counts[status]++
	}
	if counts[200] != 6 || counts[413] != 10 {
		t.Fatalf("six of sixteen fit, and the statuses were %v", counts)
	}
	f.uses(f.author, 18_000_000)
	f.refused(f.author.upload("p", syntheticPDF(2_000_000)), 413, "2000000 of 20000000 are left")
	f.made(f.author.upload("p", syntheticPDF(2_000_000-1)))
	f.refused(f.author.post("x", ""), 413, "over quota")
	f.uses(f.author, 20_000_000)
	f.made(f.reader.post("x", ""))
}

func TestDeletionGivesBytesBackOnce(t *testing.T) {
	f := newForum(t)
	f.made(f.author.post("é", "日本")) // bytes count, not characters
	deleted, rejected := f.made(f.author.upload("a", syntheticPDF(999))), f.made(f.author.upload("b", syntheticPDF(499)))
	f.uses(f.author, 1508)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { f.author.remove(deleted.ID) })
	}
	all.Wait()
	f.refused(f.author.remove(deleted.ID), 404, "no such post")
	f.uses(f.author, 508)
	f.ok(f.board.Reject(rejected.ID))
	f.uses(f.author, 8)
	if next := f.made(f.author.post("c", "")); next.ID <= rejected.ID {
		t.Errorf("the id %d was used again", next.ID)
	}
}

func TestUnauthenticatedWritesChangeNothing(t *testing.T) {
	f := newForum(t)
	post := f.made(f.author.post("kept", ""))
	expired, err := f.author.session("/api/assistant-token", nil)
	f.ok(err)
	_, err = f.file().Exec(`UPDATE sessions SET expires = unixepoch() WHERE assistant`)
	f.ok(err)
	f.ok(f.reader.do("POST", "/api/logout", nil).is(200))
	for _, m := range []member{f.visitor(), {f.author.url, rand.Text()}, expired, f.reader} {
		replies := []reply{m.post("spam", ""), m.upload("spam", syntheticPDF(50)), m.remove(post.ID), m.do("POST", "/api/assistant-token", nil)}
		for _, form := range []string{"/posts", "/posts/1/delete"} {
			replies = append(replies, m.send("POST", form, nil, http.Header{"Cookie": {"forum_session=" + m.token}}))
		}
		for _, r := range replies {
			f.refused(r, 401, "not logged in")
		}
	}
	f.sees(f.author, 1)
	f.uses(f.author, 4)
}

func TestLoginsAreCheckedAndLimited(t *testing.T) {
	f := newForum(t)
	guess := func(name string) reply {
		return f.visitor().do("POST", "/api/login", map[string]string{"name": name, "password": "not the password"})
	}
	f.refused(guess("author"), 401, "wrong name or password")
	f.refused(guess("' OR 1=1 --"), 401, "wrong name or password")
	for range 20 {
		if guess("author").status != 401 {
			break
		}
	}
	f.refused(guess("author"), 429, "log in again")
}

func TestTheFormsNeedACookieFromTheSameSite(t *testing.T) {
	f := newForum(t)
	f.ok(f.board.AddAccount("browser", "a made-up password"))
	login := f.visitor().send("POST", "/login", []byte(url.Values{"name": {"browser"}, "password": {"a made-up password"}}.Encode()),
		http.Header{"Content-Type": {"application/x-www-form-urlencoded"}})
	cookie, err := http.ParseSetCookie(login.header.Get("Set-Cookie"))
	f.ok(err)
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode {
		t.Errorf("the cookie is %v", cookie)
	}
	// As a browser sends it when no file is chosen.
	const form = "--b\r\nContent-Disposition: form-data; name=\"title\"\r\n\r\nhi\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"pdf\"; filename=\"\"\r\nContent-Type: application/octet-stream\r\n\r\n\r\n--b--\r\n"
	submit := func(path, body, site string) reply {
		return f.visitor().send("POST", path, []byte(body), http.Header{
			"Cookie": {cookie.Name + "=" + cookie.Value}, "Sec-Fetch-Site": {site}, "Content-Type": {"multipart/form-data; boundary=b"},
		})
	}
	f.refused(submit("/posts", form, "cross-site"), 403, "cross-origin")
	f.sees(f.visitor(), 0)
	f.ok(submit("/posts", form, "same-origin").is(303))
	f.sees(f.visitor(), 1)
	f.ok(submit("/posts/1/delete", "", "same-origin").is(303))
	f.sees(f.visitor(), 0)
}

func TestScriptLikeTextStaysText(t *testing.T) {
	f := newForum(t)
	for _, text := range []string{
		"<script>alert(1)</script>", `"><img src=x onerror=alert(1)>`, "</title></pre><svg onload=alert(1)>", "{{.Account}}", "'); DROP TABLE posts; --",
	} {
		path := fmt.Sprint("/posts/", f.made(f.author.post(text, text)).ID)
		if got := f.made(f.reader.get("/api" + path)); got.Title != text || got.Body != text {
			t.Errorf("%q came back as %+v", text, got)
		}
		for _, page := range []reply{f.visitor().get("/"), f.visitor().get(path)} {
			source := string(page.body)
			if !strings.Contains(html.UnescapeString(source), text) || strings.Contains(text, "<") && strings.Contains(source, text) {
				t.Errorf("%q is not shown as text in\n%s", text, source)
			} else if !strings.HasPrefix(page.header.Get("Content-Security-Policy"), "default-src 'none'") {
				t.Errorf("the page may run scripts: %v", page.header)
			}
		}
	}
}

func TestBadInputIsRefusedByName(t *testing.T) {
	f := newForum(t)
	f.refused(f.author.post(" ", ""), 400, "a title has")
	f.refused(f.author.post("t", strings.Repeat("x", board.MaxBody+1)), 400, "a body has")
	f.refused(f.author.post("t", strings.Repeat("x", 1<<20)), 413, "the limit is")
	f.refused(f.author.upload("\xff", syntheticPDF(50)), 400, "UTF-8")
	f.refused(f.author.upload("t", []byte("<html>")), 400, "PDF")
	f.refused(f.author.upload("t", nil), 400, "PDF")
	f.refused(f.author.get("/api/posts?before=x"), 400, "whole number")
	f.uses(f.author, 0)
}

func TestAPaperWaitsForTheOperator(t *testing.T) {
	f := newForum(t)
	paper, other := f.made(f.author.upload("a", syntheticPDF(100))), f.made(f.author.upload("b", syntheticPDF(101)))
	if f.board.Release(paper.ID, other.PDFDigest) == nil {
		t.Error("it was released with another paper's digest")
	}
	f.refused(f.author.download(paper.ID), 403, "quarantine")
	f.ok(f.board.Release(paper.ID, paper.PDFDigest))
	got := f.visitor().download(paper.ID)
	if !bytes.Equal(got.body, syntheticPDF(100)) || !strings.HasPrefix(got.header.Get("Content-Disposition"), "attachment") {
		t.Errorf("the download is %q with %v", got.body, got.header)
	}
	f.refused(f.visitor().download(other.ID), 404, "no such post")
}

func TestAnAssistantsTokenOnlyPostsText(t *testing.T) {
	f := newForum(t)
	f.made(f.author.upload("private", syntheticPDF(50)))
	helper, err := f.author.session("/api/assistant-token", nil)
	f.ok(err)
	post := f.made(helper.post("summary", ""))
	for _, r := range []reply{helper.remove(post.ID), helper.upload("p", syntheticPDF(50)), helper.do("POST", "/api/assistant-token", nil)} {
		f.refused(r, 403, "an assistant's token")
	}
	f.sees(helper, 1)
	_, err = f.author.session("/api/assistant-token", nil)
	f.ok(err)
	f.refused(helper.post("late", ""), 401, "not logged in")
}

func TestEverythingSurvivesARestart(t *testing.T) {
	f := newForum(t)
	post, gone := f.made(f.author.post("kept", "text")), f.made(f.author.post("gone", ""))
	waiting, released := f.made(f.author.upload("w", syntheticPDF(99))), f.made(f.author.upload("r", syntheticPDF(199)))
	f.ok(f.author.remove(gone.ID).is(200))
	f.ok(f.board.Release(released.ID, released.PDFDigest))
	f.ok(f.stop())
	stored, err := os.ReadFile(filepath.Join(f.dir, "forum.db"))
	f.ok(err)
	if bytes.Contains(stored, []byte(f.author.token)) || !bytes.Contains(stored, []byte("kepttext")) {
		t.Error("the file should hold the post, and no token")
	}
	f.ok(f.start())
	if got := f.made(f.reader.get(fmt.Sprint("/api/posts/", post.ID))); got != post {
		t.Errorf("%+v became %+v", post, got)
	}
	f.sees(f.reader, 2)
	f.uses(f.author, 308)
	f.refused(f.author.download(waiting.ID), 403, "quarantine")
	f.ok(f.reader.download(released.ID).is(200))
}
