package run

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

	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/hand"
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

// A worker is a run whose workload is a hand. It is safe for concurrent use.
type worker struct {
	x     *session
	input *os.File
	deaf  chan struct{} // closed when no more replies will come
	ended chan struct{} // closed when the run is sealed
	why   atomic.Pointer[string]

	sending sync.Mutex

	mu      sync.Mutex // guards the rest
	last    uint64
	waiting map[uint64]chan hand.Reply
}

// startWorker gives it a home and caches that no other run has had, or will.
func (s *Site) startWorker(o workerOrder) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	home, err := s.newScratch()
	if err != nil {
		return nil, err
	}
	x := s.newSession(sandbox.Start(), Request{
		Place: Place{Workspace: o.workspace, Dir: o.workspace}, Contract: o.contract, Named: true, Continue: o.continues,
		Command: []string{hand.Name}, Labels: map[string]string{sandboxLabel: o.purpose},
	})
	x.relay = &stdio.Relay{Streams: [3]wire.Stream{wire.Pipe, wire.Pipe, wire.Null}}
	x.hand, x.project = self, &project{dir: home.dir}
	if x.row.Parent = o.owner; o.owner != "" {
		x.row.Actor, x.row.Tenant, x.row.Attrs = o.actor.Name, o.actor.Tenant, o.actor.Attrs
	}
	if err := x.begin(); err != nil {
		x.release()
		if home.remove(); x.secretsFailed {
			err = layerError{InCredential, err}
		}
		return nil, err
	}
	w := &worker{x: x, input: x.box.Take(wire.Stdin), deaf: make(chan struct{}), ended: make(chan struct{}), waiting: map[uint64]chan hand.Reply{}}
	greeting := make(chan hand.Reply, 1)
	w.waiting[0] = greeting
	go w.listen(x.box.Take(wire.Stdout))
	x.layout.Set("PWD", o.workspace)
	x.layout.Set("CORDON_RUN", x.row.ID)
	if err = s.handOver(x.row); err == nil {
		err = x.box.Exec(wire.Start{Path: hand.Path, Argv: x.Command, Env: x.layout.Env, Dir: o.workspace, TimeLimit: o.contract.Limits.Time})
	}
	if err == nil {
		x.attend()
	}
	go w.supervise(err, home)
	select {
	case <-greeting:
		return w, nil
	case <-w.deaf:
		return w, errors.New("the sandbox did not start: " + w.end())
	}
}

func (w *worker) id() string { return w.x.row.ID }

func (w *worker) alive() bool {
	select {
	case <-w.deaf:
		return false
	default:
		return true
	}
}

// isCurrent reports whether a worker that has stood ready shows the workspace as a new one would.
func (w *worker) isCurrent() bool {
	staged := w.x.stage
	if staged == nil {
		return w.alive()
	}
	w.x.attendant.turn.Lock()
	defer w.x.attendant.turn.Unlock()
	return w.alive() && staged.IsCurrent(stageOptions(w.x.Contract, w.x.Place))
}

func (w *worker) listen(output *os.File) {
	defer close(w.deaf)
	defer output.Close()
	for in := bufio.NewReader(output); ; {
		reply, err := hand.Read[hand.Reply](in, hand.MaxReply)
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
func (w *worker) supervise(err error, home *scratch) {
	defer close(w.ended)
	defer home.remove()
	defer w.x.release()
	defer w.input.Close()
	exit := sandbox.Exit{Code: ExitFailure}
	if err == nil {
		exit, err = w.x.box.Wait(func(syscall.Signal) { w.kill("its first process was stopped") })
	}
	why := fmt.Sprintf("its first process ended with status %d", exit.Code)
	if w.x.dismissed.Load() {
		exit.Code = 0
	}
	result := &Result{}
	sealErr := concealError(w.x.secrets, w.x.finish(exit, result))
	switch w.x.site.report("of run "+w.id(), sealErr); {
	case result.Revoked:
		why = "its run was revoked, or the run above it is over"
	case exit.Exceeded != "":
		why = "it ran into " + exit.Explain()
	case err != nil:
		why = w.x.secrets.Conceal(err.Error())
	}
	w.why.CompareAndSwap(nil, &why)
}

func (w *worker) kill(why string) {
	w.why.CompareAndSwap(nil, &why)
	w.x.box.Kill()
}

// end returns once the run is sealed, and says why it ended.
func (w *worker) end() string {
	select {
	case <-w.ended:
	case <-time.After(time.Second): // its replies have ended, and it has not
		w.kill("it broke off its replies")
		<-w.ended
	}
	return *w.why.Load()
}

// stop is an end that is no failure.
func (w *worker) stop(why string) {
	if w.alive() {
		w.x.dismissed.Store(true)
		w.kill(why)
	}
	w.end()
}

// execute takes a call through the run's gate.
func (w *worker) execute(ctx context.Context, c hand.Call) Outcome {
	o, g := Outcome{Run: w.id()}, w.x.gate
	var reply hand.Reply
	var lost error
	before, detail := g.Refusals(), describeCall(c, w.x.secrets.Conceal)
	_, err := g.Do(ctx, gate.Action{
		Type: typeExecute, Resource: c.Tool, Detail: detail, Policy: func() policy.Decision { return policy.Allowing("sandbox_tools") },
		Act: func(ctx context.Context) (string, error) {
			if reply, lost = w.ask(ctx, c); lost != nil {
				return string(store.Unknown), lost
			} else if detail["output"] = proof.Digest(reply.Output); reply.Failure != nil {
				detail["failure"] = fmt.Sprintf("%.200s", w.x.secrets.Conceal(hand.Text(reply.Failure)))
			}
			return gate.Executed, nil
		},
	})
	switch o.Output = w.x.secrets.Conceal(hand.Text(reply.Output)); {
	case errors.Is(lost, errDeaf), lost == nil && err != nil && !w.alive():
		return o.Fail(InSandbox, fmt.Errorf("the sandbox died: %s. The call may have run in part. The next one gets a fresh sandbox, with the staged changes", w.end()))
	case err != nil && layerOf(err) == InPolicy:
		return o.Fail(InPolicy, err)
	case err != nil:
		return o.Fail(InSandbox, err)
	case bytes.HasPrefix(reply.Failure, []byte(hand.NoShell)) && w.x.Contract.Commands != nil:
		return o.Fail(InPolicy, errors.New(hand.NoShell))
	}
	return blame(o, reply.Failure, before, w.x.concealRefusals(g.Refusals()))
}

// describeCall is what the log keeps of a call: no file's text, and only the start of a long command.
func describeCall(c hand.Call, conceal func(string) string) map[string]any {
	detail := map[string]any{"input": proof.Digest(fmt.Appendf(nil, "%#v", c))}
	for name, value := range map[string]string{"command": c.Command, "path": c.Path} {
		if value != "" {
			detail[name] = fmt.Sprintf("%.2000s", conceal(value))
		}
	}
	return detail
}

var errDeaf = errors.New("the sandbox died")

func (w *worker) send(r hand.Request) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = hand.Write(w.input, r) // a hand that cannot hear has ended, or is overdue
}

func (w *worker) ask(ctx context.Context, c hand.Call) (hand.Reply, error) {
	replies := make(chan hand.Reply, 1)
	w.mu.Lock()
	if len(w.waiting) >= maxWorkerCalls {
		w.mu.Unlock()
		return hand.Reply{}, gate.Refuse(policy.RateLimited, fmt.Sprintf("%d calls are running in this sandbox already", maxWorkerCalls), "")
	}
	w.last++
	id := w.last
	w.waiting[id] = replies
	w.mu.Unlock()
	var sent sync.WaitGroup
	sent.Go(func() { w.send(hand.Request{ID: id, Call: c}) })
	patience := time.NewTimer(c.Within() + overdue)
	defer patience.Stop()
	for cancelled, wasPaused := ctx.Done(), false; ; {
		select {
		case reply := <-replies:
			return reply, nil
		case <-w.deaf:
			if len(replies) > 0 {
				return <-replies, nil
			}
			return hand.Reply{}, errDeaf
		case <-cancelled:
			cancelled = nil
			go func() {
				sent.Wait()
				w.send(hand.Request{ID: id, Cancel: true})
			}()
			patience.Reset(overdue)
		case <-patience.C:
			paused := w.x.gate.Live(false) != nil
			if !paused && !wasPaused {
				w.kill("it did not answer")
			}
			wasPaused = paused
			patience.Reset(overdue)
		}
	}
}
