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
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// overdue is how long past a call's time-out a guest may stay silent.
	overdue = 5 * time.Second
	// maxGuestCalls bounds the calls in flight in one sandbox.
	maxGuestCalls = 64
)

// A guestRun is a run whose workload is a guest. It is safe for concurrent use.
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

// startGuest returns once the guest is ready for calls.
func startGuest(s *statedir.Dir, o guestSpec) (*guestRun, error) {
	admitted, err := o.ruling.Event(s)
	if err != nil {
		return nil, err
	}
	x, err := supervisor.Prepare(s, supervisor.Request{
		Class: o.ruling.Class, CatalogDigest: o.ruling.Catalog, Admission: admitted,
		Purpose: supervisor.ForGuest, Parent: o.owner, Actor: o.actor,
		Place: statedir.Place{Workspace: o.workspace, Dir: o.workspace}, Contract: o.contract, Named: true, Continue: o.continues,
		Command: []string{guest.Name}, Labels: map[string]string{sandboxLabel: o.purpose},
	})
	if errors.As(err, new(supervisor.SecretError)) {
		return nil, layerError{InCredential, err}
	} else if err != nil {
		return nil, err
	}
	pipes := x.Pipes()
	w := &guestRun{x: x, input: pipes.Stdin, outputClosed: make(chan struct{}), ended: make(chan struct{}), waiting: map[uint64]chan guest.Reply{}}
	greeting := make(chan guest.Reply, 1)
	w.waiting[0] = greeting
	go w.listen(pipes.Stdout)
	go w.supervise(s)
	select {
	case <-greeting:
		return w, nil
	case <-w.outputClosed:
		return w, errors.New("the sandbox did not start: " + w.end())
	}
}

func (w *guestRun) id() string { return w.x.RunID() }

func (w *guestRun) alive() bool {
	select {
	case <-w.outputClosed:
		return false
	default:
		return true
	}
}

func (w *guestRun) isCurrent() bool { return w.alive() && w.x.IsCurrent() }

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

// supervise runs the guest, and works out why it ended.
func (w *guestRun) supervise(s *statedir.Dir) {
	defer close(w.ended)
	defer w.input.Close()
	result, err := w.x.Complete()
	reportError(s, "of run "+w.id(), err)
	why := fmt.Sprintf("its first process ended with status %d", result.Exit.Code)
	switch {
	case result.Stopped:
		why = "its first process was stopped"
	case result.Revoked:
		why = "its run was revoked, or the run above it is over"
	case result.Exit.Exceeded != "":
		why = "it ran into " + result.Exit.Explain()
	case result.NotRun != nil:
		why = result.NotRun.Error()
	case err != nil:
		why = err.Error()
	}
	w.why.CompareAndSwap(nil, &why)
}

func (w *guestRun) kill(why string) {
	w.why.CompareAndSwap(nil, &why)
	w.x.Kill()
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
		w.why.CompareAndSwap(nil, &why)
		w.x.Dismiss()
	}
	w.end()
}

// execute makes a call that puts a recipe's resources in place.
func (w *guestRun) execute(ctx context.Context, c guest.Call) Outcome {
	return w.executeAs(ctx, gate.Agent(), c, true)
}

// executeAs takes a call through the run's gate.
func (w *guestRun) executeAs(ctx context.Context, by gate.Principal, c guest.Call, forRecipe bool) Outcome {
	o, g := Outcome{Run: w.id()}, w.x.Gate()
	var reply guest.Reply
	var lost error
	before, detail := g.Refusals(), describeCall(c, w.x.Conceal)
	_, err := g.Do(ctx, gate.Action{
		By: by, Kind: gate.Execute{Contract: w.x.Contract, Tool: c.Tool, Recipe: forRecipe}, Resource: c.Tool, Detail: detail,
		Act: func(ctx context.Context, permit gate.Permit) (string, error) {
			reply, lost = w.ask(ctx, permit, c)
			if lost != nil {
				return string(store.Unknown), lost
			}
			detail["output"] = proof.Digest(reply.Output)
			if reply.Failure != nil {
				detail["failure"] = fmt.Sprintf("%.200s", w.x.Conceal(guest.Text(reply.Failure)))
			}
			return gate.Executed, nil
		},
	})
	o.Output = w.x.Conceal(guest.Text(reply.Output))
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
	_ = guest.Write(w.input, r) // a guest that cannot hear has ended, or is overdue
}

func (w *guestRun) ask(ctx context.Context, permit gate.Permit, c guest.Call) (guest.Reply, error) {
	if err := permit.Check(gate.TypeExecute); err != nil {
		return guest.Reply{}, err
	}
	replies := make(chan guest.Reply, 1)
	w.mu.Lock()
	if len(w.waiting) >= maxGuestCalls {
		w.mu.Unlock()
		return guest.Reply{}, gate.Refuse(policy.RateLimited, fmt.Sprintf("%d calls are running in this sandbox already", maxGuestCalls), "")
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
			paused := w.x.Gate().Live() != nil
			if !paused && !wasPaused {
				w.kill("it did not answer")
			}
			wasPaused = paused
			patience.Reset(overdue)
		}
	}
}
