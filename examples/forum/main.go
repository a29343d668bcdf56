// Forum is a small forum on SQLite, to which a confined assistant can only propose posts.
//
//	go run ./examples/forum story
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/cordon-run/cordon/examples/forum/board"
	"github.com/cordon-run/cordon/examples/forum/web"
)

const (
	defaultAddress = "127.0.0.1:7480" // as in cordon.yaml
	usage          = `usage: forum COMMAND, with the database at $FORUM_DB or forum.db

  story                run the whole example in a temporary folder
  serve [ADDRESS]      serve the forum, by default at ` + defaultAddress + `
  account NAME         add an account, with the password on standard input
  quarantine           list the papers that wait
  inspect ID           write a paper to standard output
  release ID SHA256    publish the paper that has this digest
  reject ID            delete a paper that waits
  assistant PAPER...   inside cordon run, propose a post for each text file`
)

var errUsage = errors.New(usage)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if errors.Is(err, errUsage) {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "forum:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	var operate func(*board.Board) error
	switch command, n := args[0], len(args)-1; {
	case command == "story" && n == 0:
		return tell(ctx)
	case command == "assistant" && n > 0:
		return assist(ctx, args[1:])
	case command == "serve" && n <= 1:
		operate = func(b *board.Board) error { return serve(ctx, b, append(args, defaultAddress)[1]) }
	case command == "account" && n == 1:
		operate = func(b *board.Board) error { return addAccount(b, args[1]) }
	case command == "quarantine" && n == 0:
		operate = listQuarantine
	case (command == "inspect" || command == "reject") && n == 1, command == "release" && n == 2:
		operate = func(b *board.Board) error { return review(b, args) }
	default:
		return errUsage
	}
	b, err := board.Open(cmp.Or(os.Getenv("FORUM_DB"), "forum.db"))
	if err != nil {
		return err
	}
	return errors.Join(operate(b), b.Close())
}

func newServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler: h, MaxHeaderBytes: 32 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, WriteTimeout: 4 * time.Minute,
	}
}

func serve(ctx context.Context, b *board.Board, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "forum: listening on http://%s\n", listener.Addr())
	server, failed := newServer(web.Handler(b)), make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return server.Shutdown(grace)
	}
}

func addAccount(b *board.Board, name string) error {
	line, err := bufio.NewReader(io.LimitReader(os.Stdin, 1024)).ReadString('\n')
	if err != nil && err != io.EOF {
		return err
	}
	return b.AddAccount(name, strings.TrimRight(line, "\r\n"))
}

func listQuarantine(b *board.Board) error {
	papers, err := b.Quarantined()
	for _, p := range papers {
		fmt.Printf("%d\t%s\t%d bytes\t%s\t%q\n", p.ID, p.Account, p.Size, p.PDFDigest, p.Title)
	}
	return err
}

func review(b *board.Board, args []string) error {
	id, err := strconv.ParseInt(args[1], 10, 64)
	switch {
	case err != nil:
		return fmt.Errorf("%q is not a post's id", args[1])
	case args[0] == "release":
		return b.Release(id, args[2])
	case args[0] == "reject":
		return b.Reject(id)
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("a paper can hold any bytes: redirect it to a file")
	}
	pdf, err := b.Inspect(id)
	if err == nil {
		_, err = os.Stdout.Write(pdf)
	}
	return err
}
