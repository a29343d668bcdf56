package run

import (
	"errors"
	"fmt"
	"os/exec"
	"syscall"

	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// serveTools gives the workload $CORDON_URL, if its contract has tools.
func (x *session) serveTools() (err error) {
	c := x.Contract
	if len(c.Tools)+len(c.SandboxTools) == 0 || x.Serve == nil {
		return nil
	}
	if x.gateway, err = x.site.newGateway(c, false); err != nil {
		return err
	}
	session := x.gateway.Host(x.row, x.gate)
	if err := x.gateway.Load(c, x.row.ContractText, x.site.connector(c, x.secrets), true); err != nil {
		return asInput(err)
	}
	x.gateway.Start()
	listener, err := x.proxy.ListenInside(0, x.box.Socket)
	if err != nil {
		return fmt.Errorf("serve the tools: %w", err)
	}
	x.layout.Set("CORDON_URL", "http://"+listener.Addr().String())
	x.sandboxes = x.site.newSandboxes(x.gateway, x.Place.Workspace, SandboxOptions{Max: maxSandboxesInside})
	x.sandboxes.confined = x.row.ID
	x.stopServing = x.Serve(listener, session, x.sandboxes)
	return nil
}

// obey has the sandbox follow pauses and revocation, and refuses to start it under a pause.
func (x *session) obey() error {
	if x.row.Kind == store.Server {
		// It is not frozen, which would leave the calls that it was sent half done.
		x.gate.ObeyLast(func(s store.Standing) error {
			if s.Revoked {
				x.box.Kill()
			} else if s.Pause != nil {
				x.proxy.Sever()
			}
			return nil
		})
		return nil
	}
	x.gate.OnAsk(x.noteQuestion)
	x.gate.Obey(x.follow)
	if refusal, ok := errors.AsType[*gate.Refusal](x.gate.Live(false)); ok {
		return &StateError{Msg: fmt.Sprintf("%s: %s, so nothing starts", refusal.Decision.Code, refusal.Decision.Reason), Hint: refusal.Decision.Fix}
	}
	return nil
}

// follow is called from one goroutine.
func (x *session) follow(s store.Standing) (err error) {
	switch {
	case s.Revoked:
		if !x.revoked.Swap(true) {
			x.proxy.Sever()
			x.box.Kill()
			x.proxy.Sever()
		}
	case s.Pause != nil && !x.paused:
		if err = x.box.Freeze(); err != nil {
			err = errors.Join(err, x.box.Thaw()) // it is tried again
		}
		if x.proxy.Sever(); err == nil {
			x.paused = true
			x.tell(fmt.Sprintf("%s is paused, so this run is frozen; from another terminal: cordon resume, or cordon revoke %s", s.Pause.Name(), x.row.ID), true)
		}
	case s.Pause == nil && x.paused:
		x.paused = false
		return x.box.Thaw()
	}
	return err
}

func (x *session) tell(text string, mustBeSeen bool) {
	if x.hand != "" {
		x.site.Notify(x.secrets.Conceal(text))
	} else if x.Line != nil {
		x.relay.Tell(x.Line(x.secrets.Conceal(text)), mustBeSeen)
	}
}

func (x *session) noteQuestion(a store.Action, _ proof.Review) {
	x.asked.Store(true)
	x.tell(waitingText(a), false)
	x.notifier.notify(a)
}

func (x *session) findNotifier() (err error) {
	if x.row.Kind == store.Command {
		x.notifier, err = newNotifier(x.site.secretOptions(x.Contract, x.Place).Writable, func(text string) { x.tell(text, false) })
	}
	return err
}

// Exposes reports whether a run's sandbox could read a file, as far as its workspace goes.
func (s *Site) Exposes(r store.Run, path string) bool {
	real, err := realPath(path)
	if err != nil || path == "" || r.Kind != store.Command {
		return false
	}
	if within(real, r.Workspace) {
		return true
	}
	c, err := Choice{File: r.ContractFile}.Load(Place{Dir: "/"})
	if err != nil {
		return false
	}
	answer, err := s.WhyPath(c, Place{Workspace: r.Workspace}, real)
	return err == nil && answer.Allowed()
}

// detach keeps a command from the terminal, and ends its children with it.
func detach(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}
