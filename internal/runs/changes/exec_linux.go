package changes

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/store"
)

// An Exec asks for a command inside a live run. The conversation goes on by turns:
//
//	the supervisor    a ControlReply, once the gate has allowed it
//	the caller        an ExecOrder, to ask for the streams
//	the supervisor    what SendFiles sends
//	the caller        an ExecOrder, once its terminal is set up
//	the supervisor    a ControlReply when the command has started, and one when it has ended
//
// Between the last two, each ExecOrder is a signal. When the caller hangs up, the command is ended.
type Exec struct {
	Argv    [][]byte          `json:"argv"` // any bytes; none for a shell
	Streams [3]sandbox.Stream `json:"streams"`
	Term    string            `json:"term,omitempty"`   // the type of the caller's terminal
	Parent  string            `json:"parent,omitempty"` // the digest of the program that started the caller, if a catalog asks
}

// An ExecOrder is the caller's turn.
type ExecOrder struct {
	Signal syscall.Signal `json:"signal,omitempty"`
}

// WithinCatalog refuses a command that the catalog now in force would not let the caller run under the class.
func (e *Exec) WithinCatalog(s *statedir.Dir, class string) error {
	c, err := governing(s, class)
	if c == nil || err != nil {
		return err
	}
	return c.AdmitExec(os.Getuid(), e.Parent, class)
}

// A Remote is a process inside a run that another Cordon supervises. It is a sandbox.Process whose command is settled.
type Remote struct {
	conn    *net.UnixConn
	replies *json.Decoder
	files   sandbox.Files
	sending sync.Mutex
}

// Enter has a live run make a process. The caller starts it, and calls End.
func Enter(s *statedir.Dir, r store.Run, e *Exec) (*Remote, error) {
	if r.Kind != store.Command {
		return nil, &statedir.InputError{Msg: "run " + r.ID + " is not one of cordon run, so it has no sandbox to enter"}
	} else if r.State != store.Running || !r.Revoked.IsZero() {
		return nil, tooLate(r)
	}
	if r.Class != "" {
		e.Parent = admission.ParentDigest()
	}
	if err := admission.NoteRefusal(s, "exec", r.Workspace, map[string]any{"run": r.ID}, e.WithinCatalog(s, r.Class)); err != nil {
		return nil, err
	}
	conn, _, err := askSupervisor(s, r.ID, ControlRequest{Exec: e})
	if errors.Is(err, errEnded) {
		if r, err = s.Store.Run(r.ID); err == nil {
			err = tooLate(r)
		}
	}
	if err != nil {
		return nil, err
	}
	p := &Remote{conn: conn.(*net.UnixConn), replies: json.NewDecoder(conn)}
	if err = p.send(ExecOrder{}); err == nil {
		p.files, err = receiveFiles(p.conn)
	}
	if err != nil {
		p.End()
		return nil, fmt.Errorf("run %s gave no streams: %w", r.ID, err)
	}
	return p, nil
}

// tooLate says what there is in place of a way into a run that is over.
func tooLate(r store.Run) error {
	if !r.Revoked.IsZero() {
		return &statedir.StateError{Msg: "run " + r.ID + " was revoked", Hint: "see what it did with: cordon log " + r.ID + " --commands"}
	} else if r.State == store.Staged {
		return &statedir.StateError{Msg: "run " + r.ID + " has ended", Hint: "for a shell among its changes, type: cordon run --continue " + r.ID + " -- sh"}
	}
	return &statedir.StateError{Msg: "run " + r.ID + " has ended", Hint: "for a shell in a new run, type: cordon run -- sh"}
}

func (p *Remote) send(o ExecOrder) error {
	p.sending.Lock()
	defer p.sending.Unlock()
	return json.NewEncoder(p.conn).Encode(o)
}

func (p *Remote) reply() (r ControlReply, err error) {
	if p.replies.Decode(&r) != nil {
		return r, errors.New("the Cordon that supervised the run has gone, and the command with it")
	}
	return r, r.err()
}

// Files implements sandbox.Process.
func (p *Remote) Files() sandbox.Files { return p.files }

// Start implements sandbox.Process. The command is the one that Enter was given.
func (p *Remote) Start(sandbox.Command) error {
	_ = p.send(ExecOrder{}) // if the supervisor has given up, its reply says why
	_, err := p.reply()
	return err
}

// Signal implements sandbox.Process.
func (p *Remote) Signal(signal syscall.Signal) { _ = p.send(ExecOrder{signal}) }

// Continue implements sandbox.Process.
func (p *Remote) Continue(bool) { p.Signal(unix.SIGCONT) }

// Wait implements sandbox.Process.
func (p *Remote) Wait(func(syscall.Signal)) (sandbox.Exit, error) {
	r, err := p.reply()
	return r.Exit, err
}

// End implements sandbox.Process.
func (p *Remote) End() { _ = p.conn.Close() }

func slots(f *sandbox.Files) [4]**os.File {
	return [4]**os.File{&f.Stdin, &f.Stdout, &f.Stderr, &f.Terminal}
}

// SendFiles passes on the outer ends of a process's streams, with one byte whose bits say which they are.
func SendFiles(conn *net.UnixConn, files sandbox.Files) error {
	var which byte
	var fds []int
	for i, slot := range slots(&files) {
		if *slot != nil {
			which, fds = which|1<<i, append(fds, int((*slot).Fd()))
		}
	}
	_, _, err := conn.WriteMsgUnix([]byte{which}, unix.UnixRights(fds...), nil)
	return err
}

func receiveFiles(conn *net.UnixConn) (files sandbox.Files, err error) {
	which, control := []byte{0}, make([]byte, unix.CmsgSpace(4*len(slots(&files))))
	_, size, _, _, err := conn.ReadMsgUnix(which, control)
	if err != nil {
		return files, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	for i, slot := range slots(&files) {
		if which[0]&(1<<i) == 0 {
			continue
		} else if len(fds) == 0 {
			files.Close()
			return files, errors.New("a descriptor is missing")
		}
		if slot == &files.Stdout || slot == &files.Stderr { // so that a read can be given a deadline
			_ = unix.SetNonblock(fds[0], true)
		}
		*slot, fds = os.NewFile(uintptr(fds[0]), "sandbox"), fds[1:]
	}
	return files, nil
}
