package cordon

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	stopWithin = time.Minute // and then the server is killed
	maxKept    = 16 << 10    // bytes of its latest messages
)

// A serverProcess is a cordon serve that this one started.
type serverProcess struct {
	command *exec.Cmd
	ended   chan struct{}
	err     error // set before ended is closed
	stop    func() error
}

func (o Options) command(ctx context.Context, args ...string) *exec.Cmd {
	if o.Workspace != "" {
		args = append(args, "--workspace="+o.Workspace)
	}
	command := exec.CommandContext(ctx, cmp.Or(o.Binary, os.Getenv("CORDON_BIN"), "cordon"), args...)
	command.Env, command.WaitDelay = o.Env, time.Second
	return command
}

// serve starts a server, and returns once it is ready.
func serve(ctx context.Context, o Options) (_ *serverProcess, url string, _ error) {
	said := &messages{copy: o.Stderr, url: make(chan string, 1)}
	p := &serverProcess{command: o.command(context.WithoutCancel(ctx), "serve", "--private", "-c", o.Contract, "--listen=127.0.0.1:0"), ended: make(chan struct{})}
	p.command.Stderr, p.command.SysProcAttr, p.stop = said, tiedToParent(), sync.OnceValue(p.end)
	started := make(chan error)
	go p.run(started, said)
	if err := <-started; err != nil {
		return nil, "", fmt.Errorf("%w; install cordon, or name it in $CORDON_BIN", err)
	}
	select {
	case url = <-said.url:
		return p, url, nil
	case <-p.ended:
		return nil, "", cmp.Or(p.err, errors.New("cordon serve ended before it was ready"))
	case <-ctx.Done():
		_ = p.command.Process.Kill() // it has served nobody
		<-p.ended
		return nil, "", ctx.Err()
	}
}

func (p *serverProcess) run(started chan<- error, said *messages) {
	// The parent-death signal comes when the thread that started the child ends, so that thread is kept.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.ended)
	err := p.command.Start()
	started <- err
	if err != nil {
		return
	}
	if err := p.command.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		p.err = fmt.Errorf("cordon serve: %w: %s", err, bytes.TrimSpace(said.kept))
	}
}

func (p *serverProcess) end() error {
	err := p.command.Process.Signal(syscall.SIGTERM)
	unsignalled := err != nil && !errors.Is(err, os.ErrProcessDone) // Windows has no such signal
	if unsignalled {
		_ = p.command.Process.Kill()
	}
	defer time.AfterFunc(stopWithin, func() { _ = p.command.Process.Kill() }).Stop()
	<-p.ended
	if unsignalled {
		return nil
	}
	return p.err
}

// messages takes a server's standard error, and finds its URL there.
type messages struct {
	copy  io.Writer
	url   chan string
	found bool
	kept  []byte
}

func (m *messages) Write(text []byte) (int, error) {
	if m.copy != nil {
		_, _ = m.copy.Write(text) // a broken copy must not break the server's pipe
	}
	m.kept = append(m.kept, text...)
	if !m.found {
		for line := range strings.Lines(string(m.kept)) {
			if url, ok := strings.CutPrefix(line, "cordon: listening on "); ok && strings.HasSuffix(url, "\n") {
				m.found = true
				m.url <- strings.TrimSpace(url)
				break
			}
		}
	}
	m.kept = m.kept[max(0, len(m.kept)-maxKept):]
	return len(text), nil
}

// grant opens a run, and returns its token.
func grant(ctx context.Context, o Options) (string, error) {
	args := []string{"grant", "--json", "--actor=" + cmp.Or(o.Actor, "harness")}
	if o.TTL != 0 {
		args = append(args, "--ttl="+o.TTL.String())
	}
	var said bytes.Buffer
	command := o.command(ctx, args...)
	command.Stderr = &said
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("cordon grant: %w: %s", err, bytes.TrimSpace(said.Bytes()))
	}
	var granted struct{ Token string }
	if json.Unmarshal(out, &granted) != nil || granted.Token == "" {
		return "", errors.New("cordon grant printed no token")
	}
	return granted.Token, nil
}
