package fleet

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// A guestRun is a run whose workload is a guest. It is safe for concurrent use.
type guestRun struct {
	x            supervisor.Guest
	started      time.Time
	stage, base  string // as supervisor.Guest.Stage gave them
	greeting     guest.Reply
	input        *os.File
	outputClosed chan struct{} // closed when no more replies will come
	ended        chan struct{} // closed when the run is sealed
	why          atomic.Pointer[string]
	sandbox      atomic.Pointer[Sandbox] // whose disk it has; until it has one, the disk ends with the run

	sending sync.Mutex

	mu      sync.Mutex // guards the rest
	last    uint64
	waiting map[uint64]chan guest.Reply
	parent  string   // the run that it is under
	grants  []string // of the agents that have called it
}

func (o guestSpec) request(s *statedir.Dir) (supervisor.Request, error) {
	admitted, err := o.ruling.Event(s)
	r := supervisor.Request{
		ID: cmp.Or(o.id, store.NewRunID()), Class: o.ruling.Class, CatalogDigest: o.ruling.Catalog, Admission: admitted,
		Purpose: supervisor.ForGuest, Parent: o.run, Actor: o.actor, Place: statedir.Place{Workspace: o.workspace, Dir: o.workspace},
		Contract: o.contract, Named: true, Continue: o.continues, From: o.from, Copy: o.whole, Filter: o.filter,
		Command: []string{guest.Name}, Labels: map[string]string{sandboxLabel: o.purpose},
	}
	r.Disk = supervisor.Disk{Dir: cmp.Or(o.disk, filepath.Join(s.Disks(), r.ID)), Bare: o.purpose == barePurpose, Seed: o.seed, Refill: o.refill}
	if r.Disk.Bare {
		r.Place = statedir.Place{Workspace: supervisor.NoWorkspace, Dir: supervisor.BareHome}
	}
	if o.init != nil {
		r.Backends = o.init.Backends()
	}
	r.Labels[ownerLabel], r.Labels[idLabel] = o.owner, o.sandbox
	maps.DeleteFunc(r.Labels, func(_, value string) bool { return value == "" })
	return r, err
}

// startGuest returns once the guest is ready for calls. With an error it returns a guestRun only if that had begun.
func startGuest(s *statedir.Dir, o guestSpec) (*guestRun, error) {
	request, err := o.request(s)
	if err != nil {
		return nil, err
	}
	x, err := supervisor.Prepare(s, request)
	if err != nil {
		if o.disk == "" {
			_ = fstree.RemoveTree(request.Disk.Dir) // or gc does
		}
		if errors.As(err, new(supervisor.SecretError)) {
			err = layerError{InCredential, err}
		}
		return nil, err
	}
	pipes, greeting := supervisor.Guest{Run: x}.Pipes(), make(chan guest.Reply, 1)
	w := &guestRun{
		x: supervisor.Guest{Run: x}, started: time.Now(), input: pipes.Stdin, parent: o.run,
		outputClosed: make(chan struct{}), ended: make(chan struct{}), waiting: map[uint64]chan guest.Reply{0: greeting},
	}
	if o.whole {
		w.stage, w.base, err = w.x.Stage()
	}
	x.OnStop(func() {
		if b := w.sandbox.Load(); b != nil {
			b.saveLast(w)
		}
	})
	go w.listen(pipes.Stdout)
	go w.supervise(s, o.disk == "")
	select {
	case w.greeting = <-greeting:
	case <-w.outputClosed:
		return w, errors.New("the sandbox did not start: " + w.end())
	}
	if err != nil {
		w.stop("its workspace could not be read")
	}
	return w, err
}

type spareInit = supervisor.Spare

// spareAfter leaves the processors to the first command of a new sandbox.
const spareAfter = 30 * time.Millisecond

// refillInit readies an init for the next sandbox that is like w.
func (all *Sandboxes) refillInit(w *guestRun) {
	all.tidying.Go(func() {
		if wait.For(all.life, spareAfter) {
			all.init.Refill(w.x.Run)
		}
	})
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
func (w *guestRun) supervise(s *statedir.Dir, ownDisk bool) {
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
	if b := w.sandbox.Load(); b != nil {
		b.noteEnd(*w.why.Load())
	} else if ownDisk {
		_ = fstree.RemoveTree(w.x.Disk.Dir) // or gc does
	}
}

func (w *guestRun) usage() sandbox.Usage { return w.x.Usage() }

func (w *guestRun) narrow(f *contract.Filter) error { return w.x.Narrow(f) }

// isBusy reports whether a job or a process still runs. A guest that does not say may have one.
func (w *guestRun) isBusy() bool {
	id, replies, err := w.expect()
	if err != nil {
		return true
	}
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.waiting, id)
	}()
	go w.send(guest.Request{ID: id, Call: guest.Call{Tool: guest.BusyTool}})
	select {
	case reply := <-replies:
		return reply.Busy
	case <-time.After(time.Second):
		return true
	}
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
		if b := w.sandbox.Load(); b != nil { // the processor time since it was last measured
			b.sample(w)
		}
		w.why.CompareAndSwap(nil, &why)
		w.x.Dismiss()
	}
	w.end()
}
