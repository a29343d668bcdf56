package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// overdue is how long past a call's time-out a guest may stay silent.
	overdue = 5 * time.Second
	// maxGuestCalls bounds the calls in flight in one sandbox.
	maxGuestCalls = 64
)

// execute makes a call that puts a recipe's resources in place.
func (w *guestRun) execute(ctx context.Context, c guest.Call) Outcome {
	return w.executeAs(ctx, Caller{principal: gate.Agent()}, c, true)
}

// executeAs takes a call through the run's gate.
func (w *guestRun) executeAs(ctx context.Context, by Caller, c guest.Call, forRecipe bool) Outcome {
	o, g := Outcome{Run: w.id()}, w.x.Gate()
	var reply guest.Reply
	var lost error
	before, detail := g.Refusals(), w.withGrant(by, describeCall(c, w.x.Conceal))
	c.Env = guest.Op{Env: c.Env}.Concealed(w.x.Conceal).Env
	_, err := g.Do(ctx, gate.Action{
		By: by.principal, Kind: gate.Execute{Contract: w.x.Contract, Tool: c.Tool, Recipe: forRecipe}, Resource: c.Tool, Detail: detail,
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
	o.Output, o.Exit, o.Bytes = w.x.Conceal(guest.Text(reply.Output)), reply.Exit, []byte(w.x.Conceal(string(reply.Output)))
	switch {
	case errors.Is(lost, errGuestDied), lost == nil && err != nil && !w.alive():
		return o.Fail(InSandbox, fmt.Errorf("the sandbox died: %s. The call may have run in part. The next one gets a fresh sandbox, with its files", w.end()))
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
	c.Env = nil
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

// expect returns the id of a new call, and where its reply will come.
func (w *guestRun) expect() (id uint64, replies chan guest.Reply, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) >= maxGuestCalls {
		return 0, nil, gate.Refuse(policy.RateLimited, fmt.Sprintf("%d calls are running in this sandbox already", maxGuestCalls), "")
	}
	w.last++
	w.waiting[w.last] = make(chan guest.Reply, 1)
	return w.last, w.waiting[w.last], nil
}

func (w *guestRun) ask(ctx context.Context, permit gate.Permit, c guest.Call) (guest.Reply, error) {
	if err := permit.Check(gate.TypeExecute); err != nil {
		return guest.Reply{}, err
	}
	id, replies, err := w.expect()
	if err != nil {
		return guest.Reply{}, err
	}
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
