package run

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gateway"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/stdio"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/target"
)

// A serverProcess is a target's command, in a run of its own.
type serverProcess struct {
	*session
	input, output *os.File
	ended         chan struct{}
	stopping      sync.Once
	why           string // set before ended is closed
}

func (s *Site) startServer(c *contract.Contract, t *contract.Target, owner gateway.Owner) (target.Process, error) {
	reach, err := s.serverContract(c, t)
	if err != nil {
		return nil, err
	}
	x := s.newSession(sandbox.Start(), Request{
		Place: Place{Workspace: serverWorkspace, Dir: serverWorkspace}, Contract: reach, Command: t.Command, Labels: map[string]string{"target": t.Name},
	})
	x.row.Kind, x.row.Tenant, x.row.ContractFile = store.Server, cmp.Or(owner.Tenant, serverTenant), mainFile(c)
	x.relay = &stdio.Relay{Streams: [3]wire.Stream{wire.Pipe, wire.Pipe, wire.Pipe}}
	if x.project, err = s.openTargetHome(t, owner); err == nil {
		err = x.begin()
	}
	if err != nil {
		x.release()
		return nil, err
	}
	p := &serverProcess{session: x, input: x.box.Take(wire.Stdin), output: x.box.Take(wire.Stdout), ended: make(chan struct{})}
	dir := serverWorkspace
	inDir := func(m wire.Mount) bool {
		return layout.Within(m.Target, t.Dir) || layout.Within(t.Dir, m.Target) && m.Owned && !m.Private // the private home has none of the real one's folders
	}
	if t.Dir != "" && slices.ContainsFunc(x.layout.Root.Mounts, inDir) {
		dir = t.Dir // where its relative words lead to what it is shown
	}
	if x.layout.Set("PWD", dir); owner.Tenant != "" {
		x.layout.Set("CORDON_TENANT", owner.Tenant)
	}
	go p.supervise(x.box.Exec(wire.Start{Argv: x.Command, Env: x.layout.Env, Dir: dir}))
	return p, nil
}

// supervise waits for the command, and seals its run.
func (p *serverProcess) supervise(err error) {
	defer close(p.ended)
	defer p.release()
	complaints := make(chan []byte, 1)
	go func(from *os.File) {
		defer from.Close()
		complaints <- tail(from)
	}(p.box.Take(wire.Stderr))
	exit := sandbox.Exit{Code: ExitNotFound}
	if err == nil {
		exit, err = p.box.Wait(func(syscall.Signal) {})
	}
	result := &Result{}
	err = errors.Join(err, p.finish(exit, result))
	said := bytes.TrimSpace(<-complaints)
	if p.why = fmt.Sprintf("it ended with status %d", exit.Code); err != nil {
		p.why = err.Error()
	}
	if len(result.Refusals) > 0 {
		p.why += "; it was refused: " + result.Refusals[0].Decision.Reason + " (see the target's reach)"
	}
	if p.why = p.secrets.Conceal(p.why); len(said) > 0 && exit.Code != 0 && exit.Code != exitKilled {
		// Only the operator hears this, as it may quote arguments.
		p.site.Notify(fmt.Sprintf("the target %s said: %s", p.Labels["target"], p.secrets.Conceal(string(said[max(0, len(said)-1000):]))))
	}
}

func (p *serverProcess) Read(b []byte) (int, error)  { return p.output.Read(b) }
func (p *serverProcess) Write(b []byte) (int, error) { return p.input.Write(b) }

// Close gives the command a moment to end by itself at the end of its input.
func (p *serverProcess) Close() error {
	p.stopping.Do(func() {
		_ = p.input.Close()
		select {
		case <-p.ended:
		case <-time.After(500 * time.Millisecond):
			p.box.Kill()
			<-p.ended
		}
		_ = p.output.Close()
		_ = p.site.collectTargetHomes() // gc reports what cannot be removed
	})
	return nil
}

func (p *serverProcess) Why() string {
	<-p.ended
	return p.why
}

func (x *session) showServerWorkspace() error {
	empty := filepath.Join(x.project.dir, "empty")
	if err := os.MkdirAll(empty, 0o755); err != nil {
		return err
	}
	return x.layout.AddWorkspace(serverWorkspace, wire.Mount{Source: empty, Access: wire.ReadOnly, Ours: true})
}
