package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/disks"
	"github.com/cordon-run/cordon/internal/sandbox/limits"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// The folders of a sandbox's archive.
const (
	diskFolder      = "disk"
	workspaceFolder = "workspace" // with its staged changes
	baseFolder      = "base"      // the workspace that its recipe made
)

const (
	saveWithin        = 30 * time.Minute
	checkpointsAtOnce = 4
)

// A keeper is what a sandbox knows of its checkpoints while this process has it.
type keeper struct {
	archive *disks.Archive
	saved   bool      // the last checkpoint has all its files, as nothing has run since
	stopped *guestRun // whose last checkpoint has been tried
	tried   time.Time // when one was last begun
	failing bool
}

var machineMemory = sync.OnceValue(func() int64 {
	size := machine.Measure()
	return min(size.Memory, size.GroupMemory)
})

func diskUsage(dir string) int64 { return limits.DiskUsage(dir) }

func diskSize(dir string) int64 {
	var fs unix.Statfs_t
	_ = unix.Statfs(dir, &fs) // zero is no size
	return int64(fs.Blocks) * fs.Bsize
}

// openArchive needs b.saving. The key is stored first, so that whatever is sent to the bucket is deleted with the sandbox.
func (b *Sandbox) openArchive() (err error) {
	if b.archive != nil {
		return nil
	} else if b.all.Bucket == nil {
		return gate.Refuse(policy.Unavailable, "the sandbox's files are in a bucket, and this gateway has none", "set $"+disks.BucketVariable+" on every gateway")
	}
	err = b.change(noSync, func(e *entry) {
		if e.Saved.Key == nil {
			e.Saved.Key = disks.NewKey()
		}
	})
	if e := b.entry(); err == nil {
		b.archive, err = disks.OpenArchive(b.all.Bucket, e.Disk, e.Saved.Key, e.Saved.At)
	}
	return err
}

// restore makes sure that the sandbox's disk is in this state folder.
func (b *Sandbox) restore(ctx context.Context) error {
	b.saving.Lock()
	defer b.saving.Unlock()
	if e := b.entry(); !b.all.hasDisk(e) {
		return b.restoreTo(ctx, b.all.diskOf(e))
	}
	return nil
}

// restoreTo needs b.saving.
func (b *Sandbox) restoreTo(ctx context.Context, dir string) error {
	e := b.entry()
	if e.OnDisk {
		b.unseat()
		return gate.Refuse(policy.Unavailable, "the sandbox's files are on "+e.Host+", where no gateway runs", "start that one; with a bucket, any gateway could take the sandbox")
	} else if e.Saved.Taken.IsZero() {
		return errors.Join(fstree.RemoveTree(dir), os.MkdirAll(dir, 0o700))
	}
	return b.restoreFolder(ctx, diskFolder, dir)
}

func (b *Sandbox) restoreFolder(ctx context.Context, folder, dir string) error {
	if err := b.openArchive(); err != nil {
		return err
	} else if _, err := b.archive.Restore(ctx, folder, dir); err != nil {
		return fmt.Errorf("restore the sandbox's files: %w", err)
	}
	return nil
}

// relocate mends the files of a sandbox that knew its disk by another real path: as a fork, or in another state folder.
func (b *Sandbox) relocate(dir string) error {
	from := b.entry().Path
	to, err := filepath.EvalSymlinks(dir)
	if err != nil || from == "" || from == to {
		return err
	} else if len(from) == len(to) {
		if err := disks.Relocate(dir, from, to); err != nil {
			return fmt.Errorf("give the sandbox's files their new path: %w", err)
		}
	}
	return b.change(noSync, func(e *entry) {
		e.Path = to
		if len(from) != len(to) {
			e.Untold = cmp.Or(e.Untold, "the sandbox's files have moved from "+from+" to "+to+", so links and scripts that name the old path are broken")
		}
	})
}

// planRefill has the next run take its workspace from the checkpoint.
func (b *Sandbox) planRefill(ctx context.Context, spec *guestSpec) error {
	e := b.entry()
	fetch := func(folder, dir string) error {
		b.saving.Lock()
		defer b.saving.Unlock()
		return b.restoreFolder(ctx, folder, dir)
	}
	if _, missing := os.Stat(spec.workspace); e.Workspace != "" && missing != nil {
		partial := spec.workspace + "." + newID()
		err := fetch(baseFolder, partial)
		if err == nil {
			err = os.Rename(partial, spec.workspace)
		}
		if err != nil {
			return errors.Join(err, fstree.RemoveTree(partial))
		}
	}
	if e.Saved.Base == "" {
		return nil
	}
	spec.refill = func(dir, base string) error {
		if base != e.Saved.Base { // the difference would pass for the sandbox's own work
			b.unseat()
			return gate.Refuse(policy.Conflict, "the sandbox's changes were staged on other files than this gateway has in "+spec.workspace, "give the gateways the same workspace")
		}
		return fetch(workspaceFolder, dir)
	}
	return nil
}

// copyFrom gives a new sandbox the disk of another.
func (b *Sandbox) copyFrom(ctx context.Context, source *Sandbox) error {
	if err := source.copyDisk(ctx, b.all.diskOf(b.entry())); err != nil {
		return err
	}
	return b.change(noSync, func(e *entry) { e.OnDisk = true })
}

// copyDisk holds the sandbox still meanwhile.
func (b *Sandbox) copyDisk(ctx context.Context, to string) error {
	b.starting.Lock()
	defer b.starting.Unlock()
	if b.isLeaving() {
		return errMoved
	} else if w := b.running(); w != nil {
		thaw, err := w.x.Freeze()
		if err != nil {
			return err
		}
		defer thaw()
	} else if w := b.current(); w != nil {
		w.end()
	}
	if e := b.entry(); b.all.hasDisk(e) {
		return tooMany(disks.Copy(b.all.diskOf(e), to))
	}
	b.saving.Lock()
	defer b.saving.Unlock()
	defer func() { b.archive = nil }() // it now knows the files by the copy's inodes
	return b.restoreTo(ctx, to)
}

func (b *Sandbox) markUnsaved() {
	b.saving.Lock()
	defer b.saving.Unlock()
	b.saved, b.tried = false, time.Now()
}

// save takes a checkpoint of the disk and, given a run, of that run's workspace. The caller holds b.saving.
func (b *Sandbox) save(w *guestRun, freeze func() (func(), error)) error {
	if err := b.openArchive(); err != nil {
		return err
	}
	e, began := b.entry(), time.Now()
	s := disks.Saving{Folders: map[string]string{diskFolder: b.all.diskOf(e)}, Freeze: freeze, Spool: b.all.state.Disks()}
	if w != nil && w.stage != "" {
		s.Folders[workspaceFolder] = w.stage
	}
	if w != nil && freeze == nil {
		s.Since = w.started
	}
	if e.Workspace != "" && e.Saved.Taken.IsZero() {
		s.Folders[baseFolder] = b.all.workspaceOf(e)
	}
	s.Commit = func(at disks.Pack, taken time.Time) error {
		return b.change(durable, func(e *entry) {
			e.Saved.At, e.Saved.Taken, e.Recipe.Files = at, taken, nil
			if w != nil {
				e.Saved.Base = w.base
			}
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), saveWithin)
	defer cancel()
	if err := b.archive.Save(ctx, s); err != nil {
		return b.noteUnsaved(fmt.Errorf("save the sandbox's files: %w", err))
	}
	b.mu.Lock()
	used := b.calls > 1 || b.used.After(e.Saved.Taken)
	b.mu.Unlock()
	return b.change(noSync, func(e *entry) { // nothing had changed, which a caller that has written may be waiting to hear
		e.Unsaved = ""
		if used && e.Saved.Taken.Before(began) {
			e.Saved.Taken = began
		}
	})
}

// tooMany makes a refusal of a failure that trying again would not cure.
func tooMany(err error) error {
	if errors.Is(err, disks.ErrTooMany) {
		return gate.Refuse(policy.InvalidRequest, err.Error(), "delete some")
	}
	return err
}

// noteUnsaved puts a failed checkpoint in the sandbox's status. If only its owner can cure that, the next call says so.
func (b *Sandbox) noteUnsaved(failure error) error {
	err := b.change(noSync, func(e *entry) {
		if errors.Is(failure, disks.ErrTooMany) && e.Unsaved != failure.Error() {
			e.Untold = "the sandbox gets no more checkpoints, since Cordon cannot " + failure.Error()
		}
		e.Unsaved = failure.Error()
	})
	return cmp.Or(err, tooMany(failure))
}

// checkpoint saves a sandbox that is running, if there is a bucket.
func (b *Sandbox) checkpoint(w *guestRun) error {
	b.saving.Lock()
	defer b.saving.Unlock()
	if b.all.Bucket == nil || b.stopped == w || !b.entry().Ready {
		return nil
	}
	b.tried = time.Now()
	return b.save(w, w.x.Freeze)
}

// saveLast is called when a run's processes have ended, while its workspace can still be read.
func (b *Sandbox) saveLast(w *guestRun) {
	b.saving.Lock()
	defer b.saving.Unlock()
	b.stopped = w
	if b.all.Bucket != nil && !b.isClosing() && b.entry().Ready {
		err := b.save(w, nil)
		b.saved = err == nil
		reportError(b.all.state, b.id, err)
	}
}

// needsRunToSave reports whether its workspace has changes that only a run can put in the bucket.
func (b *Sandbox) needsRunToSave() bool {
	b.saving.Lock()
	defer b.saving.Unlock()
	e := b.entry()
	return b.all.Bucket != nil && e.OnDisk && e.Ready && !b.saved && !e.Recipe.Bare && b.running() == nil
}

// rest makes the files of a sandbox with no processes safe: in the bucket, which then has them alone, or else on disk. The caller holds b.starting.
func (b *Sandbox) rest() error {
	all, e := b.all, b.entry()
	if !all.hasDisk(e) {
		return nil
	} else if all.Bucket == nil {
		if err := disks.Sync(all.diskOf(e)); !errors.Is(err, disks.ErrTooMany) {
			return err
		}
		unix.Sync()
		return nil
	} else if b.needsRunToSave() {
		return errors.New("its workspace could not be saved, and stays in this state folder")
	}
	b.saving.Lock()
	defer b.saving.Unlock()
	if !b.saved && e.Ready {
		if err := b.save(nil, nil); err != nil {
			return err
		}
	}
	if err := b.change(durable, func(e *entry) { e.OnDisk = false }); err != nil {
		return err
	}
	b.archive = nil
	all.removeDisk(e)
	return nil
}

// takeCheckpoints saves the sandboxes whose turn has come. One that fails is reported once, and tried again at its next turn.
func (all *Sandboxes) takeCheckpoints() {
	var saving sync.WaitGroup
	turns := make(chan struct{}, checkpointsAtOnce)
	for _, b := range all.local() {
		w := b.running()
		if w == nil || !b.isDueToSave() || all.life.Err() != nil {
			continue
		}
		turns <- struct{}{}
		saving.Go(func() {
			defer func() { <-turns }()
			if !b.enter() {
				return
			}
			defer b.leave()
			err := b.checkpoint(w)
			b.saving.Lock()
			defer b.saving.Unlock()
			if !b.failing && w.alive() {
				reportError(all.state, b.id, err)
			}
			b.failing = err != nil
		})
	}
	saving.Wait()
}

func (b *Sandbox) isDueToSave() bool {
	if !b.saving.TryLock() {
		return false
	}
	defer b.saving.Unlock()
	return time.Since(b.tried) >= b.all.CheckpointEvery
}

// removeDisk frees the name at once, and the space later.
func (all *Sandboxes) removeDisk(e *entry) {
	aside := all.diskOf(e) + "." + newID()
	if os.Rename(all.diskOf(e), aside) == nil {
		all.tidying.Go(func() { _ = fstree.RemoveTree(aside) }) // or gc does
	}
}

// removeArchive deletes what a closed sandbox has in the bucket, and then the row that stood for that.
func (all *Sandboxes) removeArchive(e *entry) error {
	if all.Bucket == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := all.Bucket.RemoveAll(ctx, e.ID); err != nil {
		return fmt.Errorf("delete its files from the bucket: %w", err)
	} else if err := all.write(noSync, e.Tenant, func(tx *store.Tx) error { return tx.DeleteSandbox(e.Sandbox) }); !errors.Is(err, store.ErrChanged) {
		return err
	}
	return nil
}
