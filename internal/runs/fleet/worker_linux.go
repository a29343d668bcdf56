package fleet

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/stdio"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// overdue is how long past a call's time-out a hand may stay silent.
	overdue = 5 * time.Second
	// maxWorkerCalls bounds the calls in flight in one sandbox.
	maxWorkerCalls = 64
)

// A guestRun is a run whose workload is a hand. It is safe for concurrent use.
type guestRun struct {
	x            *supervisor.Run
	input        *os.File
	outputClosed chan struct{} // closed when no more replies will come
	ended        chan struct{} // closed when the run is sealed
	why          atomic.Pointer[string]

	sending sync.Mutex

	mu      sync.Mutex // guards the rest
	last    uint64
	waiting map[uint64]chan guest.Reply
}

// startGuest gives it a home and caches that no other run has had, or will.
func startGuest(s *statedir.Dir, o guestSpec) (*guestRun, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	home, err := s.NewScratch()
	if err != nil {
		return nil, err
	}
	x := supervisor.NewSession(s, sandbox.Start(), supervisor.Request{
		Place: statedir.Place{Workspace: o.workspace, Dir: o.workspace}, Contract: o.contract, Named: true, Continue: o.continues,
		Command: []string{guest.Name}, Labels: map[string]string{sandboxLabel: o.purpose},
	})
	x.Relay = &stdio.Relay{Streams: [3]wire.Stream{wire.Pipe, wire.Pipe, wire.Null}}
	x.GuestProgram, x.Project = self, &projectdir.Project{Path: home.Dir}
	x.Row.Parent = o.owner
	if o.owner != "" {
		x.Row.Actor, x.Row.Tenant, x.Row.Attrs = o.actor.Name, o.actor.Tenant, o.actor.Attrs
	}
	if err := x.Begin(); err != nil {
		x.Release()
		home.Remove()
		if x.SecretsFailed {
			err = layerError{InCredential, err}
		}
		return nil, err
	}
	w := &guestRun{x: x, input: x.Box.Take(wire.Stdin), outputClosed: make(chan struct{}), ended: make(chan struct{}), waiting: map[uint64]chan guest.Reply{}}
	greeting := make(chan guest.Reply, 1)
	w.waiting[0] = greeting
	go w.listen(x.Box.Take(wire.Stdout))
	x.Layout.Set("PWD", o.workspace)
	x.Layout.Set("CORDON_RUN", x.Row.ID)
	if err = changes.HandOver(s, x.Row); err == nil {
		err = x.Box.Exec(wire.Start{Path: guest.Path, Argv: x.Command, Env: x.Layout.Env, Dir: o.workspace, TimeLimit: o.contract.Limits.Time})
	}
	if err == nil {
		x.StartLiveServices()
	}
	go w.supervise(err, home)
	select {
	case <-greeting:
		return w, nil
	case <-w.outputClosed:
		return w, errors.New("the sandbox did not start: " + w.end())
	}
}

func (w *guestRun) id() string { return w.x.Row.ID }

func (w *guestRun) alive() bool {
	select {
	case <-w.outputClosed:
		return false
	default:
		return true
	}
}

// isCurrent reports whether a worker that has stood ready shows the workspace as a new one would.
func (w *guestRun) isCurrent() bool {
	staged := w.x.Staged
	if staged == nil {
		return w.alive()
	}
	w.x.Live.StageLock.Lock()
	defer w.x.Live.StageLock.Unlock()
	return w.alive() && staged.IsCurrent(reach.StageOptions(w.x.Contract, w.x.Place))
}

func (w *guestRun) listen(output *os.File) {
	defer close(w.outputClosed)
	defer output.Close()
	for in := bufio.NewReader(output); ; {
		reply, err := guest.Read[guest.Reply](in, guest.MaxReply)
		if err != nil {
			return
		}
		w.mu.Lock()
		if to := w.waiting[reply.ID]; to != nil {
			to <- reply
			delete(w.waiting, reply.ID)
		}
		w.mu.Unlock()
	}
}

// supervise waits for the hand's end, and seals its run.
func (w *guestRun) supervise(err error, home *statedir.Scratch) {
	defer close(w.ended)
	defer home.Remove()
	defer w.x.Release()
	defer w.input.Close()
	exit := sandbox.Exit{Code: supervisor.ExitFailure}
	if err == nil {
		exit, err = w.x.Box.Wait(func(syscall.Signal) { w.kill("its first process was stopped") })
	}
	why := fmt.Sprintf("its first process ended with status %d", exit.Code)
	if w.x.Dismissed.Load() {
		exit.Code = 0
	}
	result := &supervisor.Result{}
	sealErr := reach.ConcealError(w.x.SecretSet, w.x.Finish(exit, result))
	reportError(w.x.State, "of run "+w.id(), sealErr)
	switch {
	case result.Revoked:
		why = "its run was revoked, or the run above it is over"
	case exit.Exceeded != "":
		why = "it ran into " + exit.Explain()
	case err != nil:
		why = w.x.SecretSet.Conceal(err.Error())
	}
	w.why.CompareAndSwap(nil, &why)
}

func (w *guestRun) kill(why string) {
	w.why.CompareAndSwap(nil, &why)
	w.x.Box.Kill()
}

// end returns once the run is sealed, and says why it ended.
func (w *guestRun) end() string {
	select {
	case <-w.ended:
	case <-time.After(time.Second): // its replies have ended, and it has not
		w.kill("it broke off its replies")
		<-w.ended
	}
	return *w.why.Load()
}

// stop is an end that is no failure.
func (w *guestRun) stop(why string) {
	if w.alive() {
		w.x.Dismissed.Store(true)
		w.kill(why)
	}
	w.end()
}

// execute makes a call that puts a recipe's resources in place.
func (w *guestRun) execute(ctx context.Context, c guest.Call) Outcome {
	return w.executeAs(ctx, gate.Agent(), c, true)
}

// executeAs takes a call through the run's gate.
func (w *guestRun) executeAs(ctx context.Context, by gate.Principal, c guest.Call, forRecipe bool) Outcome {
	o, g := Outcome{Run: w.id()}, w.x.RunGate
	var reply guest.Reply
	var lost error
	before, detail := g.Refusals(), describeCall(c, w.x.SecretSet.Conceal)
	_, err := g.Do(ctx, gate.Action{
		By: by, Kind: gate.Execute{Contract: w.x.Contract, Tool: c.Tool, Recipe: forRecipe}, Resource: c.Tool, Detail: detail,
		Act: func(ctx context.Context, permit gate.Permit) (string, error) {
			reply, lost = w.ask(ctx, permit, c)
			if lost != nil {
				return string(store.Unknown), lost
			}
			detail["output"] = proof.Digest(reply.Output)
			if reply.Failure != nil {
				detail["failure"] = fmt.Sprintf("%.200s", w.x.SecretSet.Conceal(guest.Text(reply.Failure)))
			}
			return gate.Executed, nil
		},
	})
	o.Output = w.x.SecretSet.Conceal(guest.Text(reply.Output))
	switch {
	case errors.Is(lost, errGuestDied), lost == nil && err != nil && !w.alive():
		return o.Fail(InSandbox, fmt.Errorf("the sandbox died: %s. The call may have run in part. The next one gets a fresh sandbox, with the staged changes", w.end()))
	case err != nil && layerOf(err) == InPolicy:
		return o.Fail(InPolicy, err)
	case err != nil:
		return o.Fail(InSandbox, err)
	case bytes.HasPrefix(reply.Failure, []byte(guest.NoShell)) && w.x.Contract.Commands != nil:
		return o.Fail(InPolicy, errors.New(guest.NoShell))
	}
	return blame(o, reply.Failure, before, w.x.ConcealRefusals(g.Refusals()))
}

// describeCall is what the log keeps of a call: no file's text, and only the start of a long command.
func describeCall(c guest.Call, conceal func(string) string) map[string]any {
	detail := map[string]any{"input": proof.Digest(fmt.Appendf(nil, "%#v", c))}
	for name, value := range map[string]string{"command": c.Command, "path": c.Path} {
		if value != "" {
			detail[name] = fmt.Sprintf("%.2000s", conceal(value))
		}
	}
	return detail
}

var errGuestDied = errors.New("the sandbox died")

func (w *guestRun) send(r guest.Request) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = guest.Write(w.input, r) // a hand that cannot hear has ended, or is overdue
}

func (w *guestRun) ask(ctx context.Context, permit gate.Permit, c guest.Call) (guest.Reply, error) {
	if err := permit.Check(gate.TypeExecute); err != nil {
		return guest.Reply{}, err
	}
	replies := make(chan guest.Reply, 1)
	w.mu.Lock()
	if len(w.waiting) >= maxWorkerCalls {
		w.mu.Unlock()
		return guest.Reply{}, gate.Refuse(policy.RateLimited, fmt.Sprintf("%d calls are running in this sandbox already", maxWorkerCalls), "")
	}
	w.last++
	id := w.last
	w.waiting[id] = replies
	w.mu.Unlock()
	var sent sync.WaitGroup
	sent.Go(func() { w.send(guest.Request{ID: id, Call: c}) })
	patience := time.NewTimer(c.Within() + overdue)
	defer patience.Stop()
	for cancelled, wasPaused := ctx.Done(), false; ; {
		select {
		case reply := <-replies:
			return reply, nil
		case <-w.outputClosed:
			if len(replies) > 0 {
				return <-replies, nil
			}
			return guest.Reply{}, errGuestDied
		case <-cancelled:
			cancelled = nil
			go func() {
				sent.Wait()
				w.send(guest.Request{ID: id, Cancel: true})
			}()
			patience.Reset(overdue)
		case <-patience.C:
			paused := w.x.RunGate.Live() != nil
			if !paused && !wasPaused {
				w.kill("it did not answer")
			}
			wasPaused = paused
			patience.Reset(overdue)
		}
	}
}
