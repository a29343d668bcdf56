package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// handshakeLimit is how long a caller may take over its turns before the start. A pause waits for those.
const handshakeLimit = 5 * time.Second

// openShell starts the user's shell if the sandbox has it.
const openShell = `command -v "${SHELL:-sh}" >/dev/null && exec "${SHELL:-sh}"; exec sh`

// A visit is one command that a person runs inside a live run. changes.Exec has the conversation.
type visit struct {
	run     *Run
	conn    *net.UnixConn
	orders  *json.Decoder
	process sandbox.Process
}

// enter takes the command through the gate, and starts it. It calls allowed before the caller's first turn.
func (v *visit) enter(e *changes.Exec, by string, allowed func()) error {
	x := v.run
	command := v.command(e)
	err := operate(x, by, gate.Exec, "", func() error { return e.WithinCatalog(x.state, x.Class) }, func(ctx context.Context, permit gate.Permit) (_ string, err error) {
		if err := permit.Check(gate.TypeExec); err != nil {
			return "", err
		}
		detail := map[string]any{"run": x.row.ID}
		if len(e.Argv) > 0 {
			detail["command"] = safetext.Command(x.log.Command(proof.Command{Argv: command.Argv}).Argv)
		}
		if err := x.log.Commit(proof.Event{Kind: proof.KindExec, Actor: by, Detail: detail}); err != nil {
			return "", err
		}
		if v.process, err = x.box.NewProcess(e.Streams); err != nil {
			return "", err
		}
		allowed()
		if err := v.handOver(); err != nil {
			return "", fmt.Errorf("hand over the command's streams: %w", err)
		}
		return "", v.start(ctx, command)
	})
	if err != nil && v.process != nil {
		v.process.End()
	}
	return err
}

// command has the workload's folder and variables, but for the terminal's type. A secret's value becomes its placeholder.
func (v *visit) command(e *changes.Exec) sandbox.Command {
	x := v.run
	conceal := x.secrets.Redactor().String
	c := sandbox.Command{Argv: []string{"sh", "-c", openShell}, Env: slices.Clone(x.layout.Env), Dir: x.Place.Dir, Foreground: true}
	if len(e.Argv) > 0 {
		c.Argv = nil
	}
	for _, word := range e.Argv {
		c.Argv = append(c.Argv, conceal(string(word)))
	}
	if e.Term != "" {
		c.Env = append(slices.DeleteFunc(c.Env, func(entry string) bool { return strings.HasPrefix(entry, "TERM=") }), "TERM="+conceal(e.Term))
	}
	return c
}

func (v *visit) handOver() error {
	files := v.process.Files()
	defer files.Close()
	_ = v.conn.SetReadDeadline(time.Now().Add(handshakeLimit))
	var turn changes.ExecOrder
	if err := v.orders.Decode(&turn); err != nil {
		return err
	} else if err := changes.SendFiles(v.conn, files); err != nil {
		return err
	}
	return errors.Join(v.orders.Decode(&turn), v.conn.SetReadDeadline(time.Time{}))
}

// start outwaits the freeze of a checkpoint or a diff, but not that of a pause.
func (v *visit) start(ctx context.Context, command sandbox.Command) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := v.process.Start(command)
		if !errors.Is(err, sandbox.ErrNotRunning) {
			return err
		} else if refusal := v.run.gate.Live(); refusal != nil {
			return refusal
		} else if !wait.For(ctx, 10*time.Millisecond) || v.callerHasGone() {
			return err
		}
	}
}

// callerHasGone is also true once the run is ending, which shuts the connection for reading.
func (v *visit) callerHasGone() (gone bool) {
	raw, err := v.conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
			gone = n == 0 && err == nil
		})
	}
	return gone || err != nil
}

// attend passes on the caller's signals until the command has ended, and ends it if the caller goes first.
func (v *visit) attend() (sandbox.Exit, error) {
	v.run.services.Go(func() {
		defer v.process.End()
		for {
			var order changes.ExecOrder
			if v.orders.Decode(&order) != nil {
				return
			}
			asksForEnd := slices.Contains([]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}, order.Signal)
			if v.run.paused.Load() && asksForEnd { // it could handle the signal only by being let run
				return
			} else if !v.run.paused.Load() {
				v.process.Signal(order.Signal)
			}
		}
	})
	return v.process.Wait(func(syscall.Signal) {})
}
