package supervisor

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/revise"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/store"
)

// openStage gives the run a stage: a new one, a fork of another's, or the one that it continues.
func (x *Run) openStage(options stage.Options) (err error) {
	defer changes.InBulk()()
	x.state.KeepReserve()
	switch {
	case x.Continue != "":
		err = x.resume(options)
	case x.From != "":
		err = x.fork(options)
	}
	if err != nil || x.staged != nil {
		return err
	}
	x.row.Stage = x.row.ID
	if x.staged, err = stage.Create(x.state.StageDir(x.row.Stage), options); err != nil {
		return fmt.Errorf("stage the workspace: %w", err)
	} else if x.Disk.Refill == nil {
		return nil
	}
	dir, base, err := copyAndBase(x.staged)
	if err != nil {
		return err
	}
	return x.Disk.Refill(dir, base)
}

// showStage mounts the run's copy of the workspace, and on that the parts that were not copied.
func (x *Run) showStage() error {
	if x.Contract.Files.Workspace == contract.ReadOnly {
		return x.showStageReadOnly()
	}
	for _, tree := range x.staged.Trees() {
		m := sandbox.Mount{Source: tree.Dir, Access: sandbox.Writable, Ours: true, Staged: true, Used: tree.Used}
		if tree.Host == x.staged.Workspace() {
			m.GitDir = x.staged.Git().CommonDir()
		}
		if err := x.layout.AddWorkspace(tree.Host, m); err != nil {
			return err
		}
	}
	for _, layer := range x.staged.Layers() {
		if err := x.layout.AddWorkspace(layer.Target, sandbox.Mount{Source: layer.Lower, Access: sandbox.Layered, Layer: layer.Dir, Parts: layer.Parts}); err != nil {
			return err
		}
	}
	return nil
}

// showStageReadOnly needs no layer, so each part is the host's own, mounted on its stub.
func (x *Run) showStageReadOnly() (err error) {
	for _, tree := range x.staged.Trees() {
		err = errors.Join(err, x.layout.AddWorkspace(tree.Host, sandbox.Mount{Source: tree.Dir, Access: sandbox.ReadOnly, Ours: true}))
	}
	for _, layer := range x.staged.Layers() {
		for _, part := range layer.Parts {
			m := sandbox.Mount{Source: filepath.Join(layer.Lower, part), Access: sandbox.ReadOnly, Seal: true, Optional: true}
			err = errors.Join(err, x.layout.AddWorkspace(filepath.Join(layer.Target, part), m))
		}
	}
	return err
}

// earlierRun finds the run that this one goes on from, and checks that it may.
func (x *Run) earlierRun(ref string) (store.Run, error) {
	earlier, err := x.state.Store.Resolve(ref, x.Place.Workspace, true)
	if err != nil {
		return earlier, err
	}
	if earlier.Workspace != x.Place.Workspace {
		return earlier, &statedir.InputError{Msg: fmt.Sprintf("run %s was in %s", earlier.ID, earlier.Workspace), Hint: "continue it there, or pass --workspace"}
	}
	if was := earlier.ContractFile; !x.Named && was != "" && was != x.row.ContractFile && (earlier.State != store.Running || x.From != "") {
		return earlier, &statedir.InputError{
			Msg:  fmt.Sprintf("run %s was under the contract %s, and this one would not be", earlier.ID, was),
			Hint: "name the contract to go on under, as in: -c " + was,
		}
	}
	return earlier, nil
}

// resume takes over an earlier run's stage, if that run left one.
func (x *Run) resume(options stage.Options) error {
	earlier, err := x.earlierRun(x.Continue)
	if err != nil {
		return err
	}
	x.row.Continues = earlier.ID
	staged, _, err := changes.OpenEnded(x.state, earlier.ID, stored.Open)
	if errors.Is(err, changes.ErrNoChanges) && earlier.State != store.Discarded {
		return nil
	} else if err != nil {
		return err
	}
	if err := x.inheritSecrets(staged); err != nil {
		return errors.Join(err, staged.Close())
	}
	x.staged, x.resumed, x.row.Stage, x.recorded = staged, true, earlier.Stage, changes.LastCheckpoint(staged)
	synced, notSynced, err := revise.Resume(staged, options)
	if notSynced != nil {
		x.state.Notify("the run goes on without your later work, as " + notSynced.Why)
	}
	if err != nil || synced == nil {
		return err
	}
	for _, c := range synced.Conflicts {
		x.state.Notify("the run keeps its own version of " + c.Path + ": " + c.Why)
	}
	for _, note := range synced.Notes {
		x.state.Notify(note)
	}
	return nil
}

// fork begins with another run's changes, if that run has any, and leaves it as it is.
func (x *Run) fork(options stage.Options) error {
	ref, at, named := strings.Cut(x.From, "@")
	if x.forked != nil { // the sandbox is being built again, and "last" is now this run
		ref = x.forked["run"].(string)
	}
	earlier, err := x.earlierRun(ref)
	if err != nil {
		return err
	} else if named && at == "" {
		return &statedir.InputError{Msg: "--from " + x.From + " names no checkpoint"}
	}
	source, _, err := changes.OpenStage(x.state, earlier.ID, stored.Open)
	if errors.Is(err, changes.ErrNoChanges) && earlier.State != store.Discarded && !named {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	if err := x.inheritSecrets(source); err != nil {
		return err
	} else if err := stored.Capture(source); err != nil {
		return err
	}
	x.row.Stage = x.row.ID
	if x.staged, err = revise.Fork(source, at, x.state.StageDir(x.row.Stage), options); err != nil {
		return changes.CheckpointError(earlier.ID, err)
	}
	x.forked = map[string]any{"run": earlier.ID, "digest": x.staged.Checkpoints()[0].Digest}
	if from, err := source.FindCheckpoint(at); err == nil {
		x.forked["checkpoint"] = from.Number
	}
	return nil
}

func (x *Run) noteFork() error {
	if x.forked == nil {
		return nil
	}
	return x.log.Append(proof.Event{Kind: proof.KindFork, Detail: x.forked})
}
