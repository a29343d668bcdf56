package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// start makes the sandbox's next run, and the first time its resources too. The caller holds b.starting.
func (b *Sandbox) start(ctx context.Context, under guestOwner) (w *guestRun, err error) {
	spec := b.spec(under)
	if spec.filter, err = b.entry().Recipe.Network.filter(); err != nil {
		return nil, err
	} else if err := b.findChanges(ctx, &spec); err != nil {
		return nil, err
	}
	e := b.entry()
	if e.latest() == "" && !e.OnDisk && e.Saved.Key == nil && e.Workspace == "" && e.Recipe.Contract == "" {
		w = b.all.pool.take(b.all, spec)
	}
	spec.id, spec.sandbox, spec.disk, spec.seed = store.NewRunID(), b.id, b.all.diskOf(e), standin.NewKey()
	copy(spec.seed[:], e.Seed)
	disk := e.Disk
	if w != nil {
		spec.id, disk, spec.seed = w.id(), w.id(), w.x.Seed()
	} else if err := b.restore(ctx); err != nil {
		return nil, err
	} else if err := b.relocate(spec.disk); err != nil {
		return nil, err
	}
	// The row names the run before it exists, so that a crash leaves no changes that the sandbox does not know of.
	err = b.change(noSync, func(e *entry) {
		limits := spec.contract.Limits
		e.Runs, e.Running, e.Disk, e.OnDisk = withLast(e.Runs, spec.id, maxRuns), true, disk, true
		e.Seed, e.Size = spec.seed[:], Size{Memory: max(0, limits.Memory), Disk: max(0, limits.Disk), CPU: limits.CPU}
		if under.run != "" {
			e.Parent, e.Actor = under.run, under.actor
		}
	})
	if err != nil && w != nil {
		w.stop("it was not needed")
		return nil, err
	} else if err != nil {
		return nil, err
	} else if w == nil {
		w, err = startGuest(b.all.state, spec)
		if err == nil && spec.init != nil {
			b.all.refillInit(w)
		}
	}
	if w == nil {
		return nil, errors.Join(err, b.change(noSync, func(next *entry) { next.Runs, next.Running = e.Runs, false }))
	}
	return w, b.adopt(ctx, w, err)
}

// adopt makes w the sandbox's run, even if it failed to start, as it may have taken the changes over.
func (b *Sandbox) adopt(ctx context.Context, w *guestRun, failure error) error {
	b.markUnsaved()
	b.mu.Lock()
	b.guest = w
	b.mu.Unlock()
	w.sandbox.Store(b)
	if e := b.entry(); failure == nil && !e.Ready && (e.Recipe.Git.URL != "" || e.Workspace == "") {
		failure = writeFiles(ctx, w, e.Recipe.Files)
	}
	return errors.Join(failure, b.change(noSync, func(e *entry) {
		e.Refill, e.Running, e.Ready = false, w.alive(), e.Ready || failure == nil
		e.Seed = new(w.x.Seed())[:] // a stage that it continues may have its own
		if real, err := filepath.EvalSymlinks(w.x.Disk.Dir); err == nil && e.Recipe.Bare && !w.x.HasMounts() {
			e.Path = real
		}
		if w.x.Contract.User == contract.Root {
			e.Image = w.x.Contract.Image
		}
		if e.Ready && b.all.Bucket == nil { // with one, they are needed until the first checkpoint
			e.Recipe.Files = nil
		}
	}))
}

func writeFiles(ctx context.Context, w *guestRun, files map[string]string) error {
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if o := w.execute(ctx, guest.Call{Tool: "write_file", Path: path, Content: files[path]}); o.Layer != "" {
			w.stop("its files could not be written")
			return fmt.Errorf("write the recipe's files: %s", cause(o))
		}
	}
	return nil
}

// findChanges says where the next run gets its workspace, and makes that if its recipe is to.
func (b *Sandbox) findChanges(ctx context.Context, spec *guestSpec) error {
	e := b.entry()
	elsewhere := b.isFromElsewhere()
	if elsewhere && e.Saved.Taken.IsZero() || e.latest() == "" {
		if e.Workspace == "" || e.Ready {
			return nil
		} else if err := b.makeWorkspace(ctx, *spec); err != nil {
			return errors.Join(err, fstree.RemoveTree(spec.workspace))
		}
		return nil
	} else if elsewhere {
		return b.planRefill(ctx, spec)
	}
	earlier, err := continuable(b.all.state, e.latest()) // also for a bare one, whose last processes must have ended
	if err != nil || e.Recipe.Bare || spec.contract.Files.Workspace != contract.Staged {
		return err
	} else if len(e.Runs) == 0 {
		spec.from = earlier
	} else {
		spec.continues = earlier
	}
	return b.checkContinues(b.terms, earlier)
}

// isFromElsewhere reports whether the changes of its last run are not to be had in this state folder.
func (b *Sandbox) isFromElsewhere() bool {
	e := b.entry()
	if e.Refill || e.latest() == "" {
		return e.Refill
	}
	r, err := b.all.state.Store.Run(e.latest())
	return err == nil && !b.all.state.Store.Owns(r)
}

// continuable returns a run's id, unless somebody has discarded its changes or it is no longer on record.
func continuable(s *statedir.Dir, id string) (string, error) {
	if _, err := s.Store.Run(id); errors.Is(err, store.ErrNotFound) {
		return "", nil
	} else if _, err := changes.HasEnded(s, id); err != nil {
		return "", err
	} else if r, err := s.Store.Run(id); err != nil || r.State == store.Discarded {
		return "", err
	}
	return id, nil
}

// cause is a failed call's output, as part of another failure.
func cause(o Outcome) string {
	return strings.TrimSpace(strings.Replace(o.Output, "error ("+string(o.Layer)+"): ", "", 1))
}
