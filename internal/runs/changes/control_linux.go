package changes

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/store"
)

// An ControlRequest is what a command in another terminal asks of a run's supervisor.
type ControlRequest struct {
	Lend     bool      `json:"lend,omitempty"`
	Revision *revision `json:"revision,omitempty"`
	Exec     *Exec     `json:"exec,omitempty"`
	By       string    `json:"by"`
	Widening
}

// A ControlReply answers an order.
type ControlReply struct {
	Error   string  `json:"error,omitempty"`
	Hint    string  `json:"hint,omitempty"`
	Input   bool    `json:"input,omitempty"` // the order was at fault
	Revised revised `json:"revised"`

	Published store.Published    `json:"published,omitzero"`
	NotRun    *sandbox.ExecError `json:"not_run,omitempty"`
	Exit      sandbox.Exit       `json:"exit,omitzero"`
}

// AtSocket calls f with a name for a run's socket that is short enough, wherever the state folder lies.
func AtSocket(s *statedir.Dir, id string, f func(name string) error) error {
	dir, err := os.Open(filepath.Join(s.Home, "live"))
	if err != nil {
		return err
	}
	defer dir.Close()
	return f(fmt.Sprintf("/proc/self/fd/%d/%s.socket", dir.Fd(), id))
}

// askSupervisor gives an order to a live run. With no error, the caller closes conn.
func askSupervisor(s *statedir.Dir, id string, o ControlRequest) (conn net.Conn, r ControlReply, err error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) { // it may be starting or ending
		err = AtSocket(s, id, func(name string) (err error) {
			conn, err = net.Dial("unix", name)
			return err
		})
		if err == nil {
			o.By = statedir.UserName()
			if err = errors.Join(json.NewEncoder(conn).Encode(o), awaitReply(s, id, conn, &r)); err == nil {
				break
			}
			_ = conn.Close()
		}
		if over, stateErr := HasEnded(s, id); over || stateErr != nil {
			return nil, r, errors.Join(errEnded, stateErr)
		} else if time.Now().After(deadline) {
			return nil, r, fmt.Errorf("run %s does not answer: %w", id, err)
		}
	}
	if r.Error == "" {
		return conn, r, nil
	}
	_ = conn.Close()
	return nil, r, r.err()
}

func (r ControlReply) err() error {
	switch {
	case r.Error == "":
		return nil
	case r.NotRun != nil:
		return r.NotRun
	case r.Input:
		return &statedir.InputError{Msg: r.Error, Hint: r.Hint}
	}
	return &statedir.StateError{Msg: r.Error, Hint: r.Hint}
}

func awaitReply(s *statedir.Dir, id string, conn net.Conn, r *ControlReply) error {
	slow := time.AfterFunc(5*time.Second, func() { s.Notify("waiting for run " + id + "; if it is suspended, bring it back with fg") })
	defer slow.Stop()
	return json.NewDecoder(conn).Decode(r)
}

// errEnded means that a run ended before it could take an order.
var errEnded = errors.New("the run has ended")
