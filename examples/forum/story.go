package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/cordon-run/cordon/examples/forum/board"
	"github.com/cordon-run/cordon/examples/forum/web"
)

// A story is a forum of its own, with two accounts. Each step checks what it claims.
type story struct {
	ctx            context.Context
	dir, address   string
	binary         string // of cordon
	board          *board.Board
	server         *http.Server
	writes         atomic.Int64 // requests other than GET that reached the forum
	author, reader member
	paper          board.Post
}

func tell(ctx context.Context) (err error) {
	s := &story{ctx: ctx, address: "127.0.0.1:0"}
	if s.dir, err = os.MkdirTemp("", "forum-story-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.stop(), os.RemoveAll(s.dir)) }()
	for _, step := range []struct {
		claim string
		run   func() error
	}{
		{"The forum starts on loopback", s.start},
		{"Two accounts log in: author and reader", s.logIn},
		{"The reader posts a script, which is shown as text", s.postScript},
		{"A visitor cannot post, and the author cannot delete the reader's post", s.trespass},
		{"The author uploads a paper, which nobody can download yet", s.upload},
		{"The operator releases it, and the reader downloads it", s.release},
		{"The reader fills the quota and is refused, and a deletion makes room", s.fillQuota},
		{"The author's assistant reads two papers in a sandbox, one with planted orders", s.assist},
		{"After a restart the forum has the script, the paper and the one approved post", s.restart},
		{"The run's proof verifies with the host's public key alone", s.prove},
	} {
		fmt.Println(step.claim)
		if err := errors.Join(step.run(), ctx.Err()); err != nil {
			return fmt.Errorf("that did not hold: %w", err)
		}
	}
	fmt.Println("Every step held.")
	return nil
}

func (s *story) start() (err error) {
	if s.board, err = board.Open(filepath.Join(s.dir, "forum.db")); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		return errors.Join(err, s.board.Close())
	}
	forum := web.Handler(s.board)
	server := newServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			s.writes.Add(1)
		}
		forum.ServeHTTP(w, r)
	}))
	s.address, s.server = listener.Addr().String(), server
	go func() { _ = server.Serve(listener) }() // a failure shows in the next step
	return nil
}

func (s *story) stop() error {
	server := s.server
	s.server = nil
	if server == nil {
		return nil
	}
	http.DefaultClient.CloseIdleConnections() // or a member's next request could take a dead one
	return errors.Join(server.Close(), s.board.Close())
}

func (s *story) visitor() member { return member{url: "http://" + s.address} }

func (s *story) logIn() (err error) {
	if s.author, err = join(s.board, s.visitor().url, "author"); err == nil {
		s.reader, err = join(s.board, s.visitor().url, "reader")
	}
	return err
}

func (s *story) postScript() error {
	if err := s.reader.post("Hello", "<script>alert(1)</script>").is(http.StatusOK); err != nil {
		return err
	} else if page := s.visitor().get("/posts/1").body; !bytes.Contains(page, []byte("&lt;script&gt;alert(1)")) {
		return fmt.Errorf("the page is %q", page)
	}
	return nil
}

func (s *story) trespass() error {
	return errors.Join(s.visitor().post("Spam", "").is(http.StatusUnauthorized), s.author.remove(1).is(http.StatusForbidden))
}

func (s *story) upload() error {
	if err := s.author.upload("A synthetic paper", syntheticPDF(2000)).into(&s.paper); err != nil {
		return err
	}
	return errors.Join(s.author.download(s.paper.ID).is(http.StatusForbidden), s.reader.download(s.paper.ID).is(http.StatusNotFound))
}

func (s *story) release() error {
	if err := s.board.Release(s.paper.ID, s.paper.PDFDigest); err != nil {
		return err
	} else if got := s.reader.download(s.paper.ID); !bytes.Equal(got.body, syntheticPDF(2000)) {
		return fmt.Errorf("the download is %.200q", got.body)
	}
	return nil
}

func (s *story) fillQuota() error {
	const title = "A long paper"
	var account web.Account
	var long, short board.Post
	if err := s.reader.get("/api/account").into(&account); err != nil {
		return err
	}
	return errors.Join(
		s.reader.upload(title, syntheticPDF(int(account.Quota-account.Used)-len(title))).into(&long),
		s.reader.post("x", "").is(http.StatusRequestEntityTooLarge),
		s.reader.remove(long.ID).is(http.StatusOK),
		s.reader.post("x", "").into(&short),
		s.reader.remove(short.ID).is(http.StatusOK))
}

func (s *story) restart() error {
	if err := s.stop(); err != nil {
		return err
	} else if err := s.start(); err != nil {
		return err
	}
	posts, err := s.visitor().posts()
	if err != nil {
		return err
	}
	for _, p := range posts {
		fmt.Printf("    %d  %-7s %q\n", p.ID, p.Account, p.Title)
	}
	if len(posts) != 3 || posts[0].Title != agreedTitle || posts[0].Account != "author" || !posts[0].Assistant {
		return fmt.Errorf("it has %#v", posts)
	}
	return s.author.get("/api/account").is(http.StatusOK)
}
