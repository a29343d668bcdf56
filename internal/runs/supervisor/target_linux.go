package supervisor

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

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/stdio"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/store"
)

// A serverProcess is a target's command, in a run of its own.
type serverProcess struct {
	*Run
	input, output *os.File
	ended         chan struct{}
	stopping      sync.Once
	why           string // set before ended is closed
}

func startServer(s *statedir.Dir, c *contract.Contract, t *contract.Target, owner toolcall.Owner) (target.Process, error) {
	own, err := reach.ServerContract(s, c, t)
	if err != nil {
		return nil, err
	}
	x := NewSession(s, sandbox.Start(), Request{
		Place: statedir.Place{Workspace: reach.ServerWorkspace, Dir: reach.ServerWorkspace}, Contract: own, Command: t.Command, Labels: map[string]string{"target": t.Name},
	})
	x.Row.Kind, x.Row.Tenant, x.Row.ContractFile = store.Server, cmp.Or(owner.Tenant, reach.ServerTenant), statedir.MainFile(c)
	x.Relay = &stdio.Relay{Streams: [3]wire.Stream{wire.Pipe, wire.Pipe, wire.Pipe}}
	if x.Project, err = projectdir.OpenTargetHome(s, t, owner); err == nil {
		err = x.Begin()
	}
	if err != nil {
		x.Release()
		return nil, err
	}
	p := &serverProcess{Run: x, input: x.Box.Take(wire.Stdin), output: x.Box.Take(wire.Stdout), ended: make(chan struct{})}
	dir := reach.ServerWorkspace
	inDir := func(m wire.Mount) bool {
		return layout.Within(m.Target, t.Dir) || layout.Within(t.Dir, m.Target) && m.Owned && !m.Private // the private home has none of the real one's folders
	}
	if t.Dir != "" && slices.ContainsFunc(x.Layout.Root.Mounts, inDir) {
		dir = t.Dir // where its relative words lead to what it is shown
	}
	x.Layout.Set("PWD", dir)
	if owner.Tenant != "" {
		x.Layout.Set("CORDON_TENANT", owner.Tenant)
	}
	go p.supervise(x.Box.Exec(wire.Start{Argv: x.Command, Env: x.Layout.Env, Dir: dir}))
	return p, nil
}

// supervise waits for the command, and seals its run.
func (p *serverProcess) supervise(err error) {
	defer close(p.ended)
	defer p.Release()
	complaints := make(chan []byte, 1)
	go func(from *os.File) {
		defer from.Close()
		complaints <- tail(from)
	}(p.Box.Take(wire.Stderr))
	exit := sandbox.Exit{Code: ExitNotFound}
	if err == nil {
		exit, err = p.Box.Wait(func(syscall.Signal) {})
	}
	result := &Result{}
	err = errors.Join(err, p.Finish(exit, result))
	said := bytes.TrimSpace(<-complaints)
	p.why = fmt.Sprintf("it ended with status %d", exit.Code)
	if err != nil {
		p.why = err.Error()
	}
	if len(result.Refusals) > 0 {
		p.why += "; it was refused: " + result.Refusals[0].Decision.Reason + " (see the target's reach)"
	}
	p.why = p.SecretSet.Conceal(p.why)
	if len(said) > 0 && exit.Code != 0 && exit.Code != exitKilled {
		// Only the operator hears this, as it may quote arguments.
		p.State.Notify(fmt.Sprintf("the target %s said: %s", p.Labels["target"], p.SecretSet.Conceal(string(said[max(0, len(said)-1000):]))))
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
			p.Box.Kill()
			<-p.ended
		}
		_ = p.output.Close()
		_ = projectdir.CollectTargetHomes(p.State) // gc reports what cannot be removed
	})
	return nil
}

func (p *serverProcess) Why() string {
	<-p.ended
	return p.why
}

func (x *Run) showServerWorkspace() error {
	empty := filepath.Join(x.Project.Path, "empty")
	if err := os.MkdirAll(empty, 0o755); err != nil {
		return err
	}
	return x.Layout.AddWorkspace(reach.ServerWorkspace, wire.Mount{Source: empty, Access: wire.ReadOnly, Ours: true})
}
