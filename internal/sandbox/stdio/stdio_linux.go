// Package stdio relays the caller's standard streams to and from a workload,
// which gets pipes and a terminal of its own and never the caller's descriptors.
//
// Bytes pass unchanged to a file or pipe. A terminal gets only the escape sequences
// that draw, and what a workload leaves switched on there is switched off when it ends.
package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// A Relay serves one workload.
type Relay struct {
	Streams [3]sandbox.Stream

	workload  sandbox.Process
	terminal  *terminal                // nil if the caller has none
	shown     atomic.Pointer[terminal] // the same, for other goroutines
	input     *feeder
	output    sync.WaitGroup
	pipes     []*os.File // of output
	signals   chan os.Signal
	stopAsked atomic.Bool
	lost      atomic.Pointer[error]
}

// forwarded are the signals that a person or a service manager aims at a command.
var forwarded = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP}

// New looks at what the caller's streams are.
func New() *Relay {
	r := &Relay{}
	var info [3]unix.Stat_t
	for fd := range r.Streams {
		switch {
		case unix.Fstat(fd, &info[fd]) != nil || isNull(&info[fd]):
		case term.IsTerminal(fd):
			r.Streams[fd] = sandbox.Terminal
		case fd == 2 && info[2].Dev == info[1].Dev && info[2].Ino == info[1].Ino:
			r.Streams[fd] = sandbox.SameAsStdout // one pipe keeps the order of the two
		default:
			r.Streams[fd] = sandbox.Pipe
		}
	}
	return r
}

func isNull(info *unix.Stat_t) bool {
	return info.Mode&unix.S_IFMT == unix.S_IFCHR && info.Rdev == unix.Mkdev(1, 3)
}

// Connect starts relaying. It reports whether the workload should start in the
// foreground of its terminal.
func (r *Relay) Connect(w sandbox.Process) (foreground bool, err error) {
	r.workload, r.signals = w, make(chan os.Signal, 16)
	signal.Notify(r.signals, unix.SIGWINCH)
	// A closed pipe is the workload's trouble. This outlasts Close, so that a
	// summary with no reader costs neither the exit status nor an apply.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	for _, s := range forwarded {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(r.signals, s)
		}
	}
	files := w.Files()
	if files.Stdin != nil {
		if r.input, err = feed(files.Stdin); err != nil {
			files.Close()
			return false, err
		}
	}
	for to, pipe := range map[*os.File]*os.File{os.Stdout: files.Stdout, os.Stderr: files.Stderr} {
		if pipe != nil {
			r.pipes = append(r.pipes, pipe)
			r.output.Go(func() { r.deliver(to, pipe) })
		}
	}
	if files.Terminal == nil {
		return false, nil
	}
	if r.terminal, err = openTerminal(files.Terminal, r.Streams, w); err != nil {
		return false, err
	}
	r.shown.Store(r.terminal)
	r.output.Go(r.terminal.show)
	return r.terminal.isAttached(), nil
}

// deliver copies one stream of output. The workload's write has succeeded by
// the time that this one fails, so it may never learn of the loss.
func (r *Relay) deliver(to, pipe *os.File) {
	defer pipe.Close()
	_, err := io.Copy(patient{to}, struct{ io.Reader }{pipe})
	if errors.Is(err, os.ErrDeadlineExceeded) { // set by Close
		_ = pipe.SetReadDeadline(time.Time{})
		_, err = io.CopyN(patient{to}, pipe, int64(pending(int(pipe.Fd()))))
	}
	if err != nil && !errors.Is(err, unix.EPIPE) {
		r.lost.Store(&err)
	}
}

// Err says, after Close, whether any output could not be delivered.
func (r *Relay) Err() error {
	if err := r.lost.Load(); err != nil {
		return fmt.Errorf("some of the command's output is lost: %w", *err)
	}
	return nil
}

// Forward passes on signals and keys, now that the workload is there to get them.
// A signal that asks for an end goes first to end, and no further if that returns true.
func (r *Relay) Forward(end func(syscall.Signal) bool) {
	if r.terminal != nil {
		r.terminal.typing.Go(r.terminal.forwardKeys)
	}
	signals := r.signals // Close clears the field
	go func() {
		for s := range signals {
			switch s {
			case unix.SIGWINCH:
				r.terminal.resize()
			case unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM:
				if !end(s.(syscall.Signal)) {
					r.workload.Signal(s.(syscall.Signal))
				}
			case unix.SIGTSTP:
				r.stopAsked.Store(true)
				fallthrough
			default:
				r.workload.Signal(s.(syscall.Signal))
			}
		}
	}()
}

// Stopped does for the caller's shell what the workload's stop would have done
// outside, and resumes the workload when the shell resumes Cordon.
func (r *Relay) Stopped(by syscall.Signal) {
	t := r.terminal
	wantsTerminal := t != nil && (by == unix.SIGTTIN || by == unix.SIGTTOU)
	switch asked := r.stopAsked.Swap(false); {
	case wantsTerminal && t.attach():
	case wantsTerminal:
		suspend(by, false)
		if !t.attach() {
			return // it stays stopped until Cordon is in the foreground
		}
	case t.isAttached():
		t.pause(func() { suspend(unix.SIGTSTP, !asked) })
	case asked:
		suspend(unix.SIGTSTP, false)
	default:
		return // something inside stopped it, and can resume it
	}
	r.workload.Continue(t.isAttached())
}

// Close delivers the last output and restores the terminal. The workload must have ended.
// Unless its pipes block, Close does not wait for a daemon that has kept them open.
func (r *Relay) Close() {
	if r.signals == nil {
		return
	}
	r.input.close()
	r.terminal.stopTyping()
	for _, pipe := range r.pipes {
		_ = pipe.SetReadDeadline(time.Now())
	}
	r.output.Wait()
	r.terminal.close()
	signal.Stop(r.signals)
	close(r.signals)
	r.signals = nil
}
