package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// start makes the sandbox's next run, and the first time its resources too. The caller holds b.starting.
func (b *Sandbox) start(ctx context.Context) (w *guestRun, err error) {
	s, r := b.all.state, b.recipe
	spec := b.spec()
	own := filepath.Dir(b.workspace) == s.RecipeWorkspaces()
	if own && b.release == nil {
		if b.release, err = s.HoldName(filepath.Base(b.workspace)); err != nil {
			b.release = nil
			return nil, fmt.Errorf("claim the workspace: %w", err)
		}
	}
	if own && b.latest == "" {
		if err := b.makeWorkspace(ctx, spec); err != nil {
			return nil, errors.Join(err, fstree.RemoveTree(b.workspace))
		}
		b.ready = r.Git.URL == ""
	}
	if b.contract.Files.Workspace == contract.Staged && b.latest != "" {
		if spec.continues, err = continuable(s, b.latest); err != nil {
			return nil, err
		} else if err := b.checkContinues(b.terms, spec.continues); err != nil {
			return nil, err
		}
	}
	if spec.continues == "" && !own && r.Contract == "" {
		w = b.all.pool.take(b.all, spec)
	}
	if w == nil {
		w, err = startGuest(s, spec)
	}
	if w != nil { // even one that failed may have taken the changes over
		b.setGuest(w)
	}
	for _, path := range slices.Sorted(maps.Keys(r.Files)) {
		if err == nil && !b.ready {
			if o := w.execute(ctx, guest.Call{Tool: "write_file", Path: path, Content: r.Files[path]}); o.Layer != "" {
				w.stop("its files could not be written")
				err = fmt.Errorf("write the recipe's files: %s", cause(o))
			}
		}
	}
	b.ready = b.ready || err == nil
	return w, err
}

// continuable returns a run's id, unless somebody has discarded its changes.
func continuable(s *statedir.Dir, id string) (string, error) {
	if _, err := changes.HasEnded(s, id); err != nil {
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

// maxPatch bounds the patch that a harness is sent.
const maxPatch = 32 << 20

// Diff returns what the sandbox has staged.
func (b *Sandbox) Diff() (d SandboxDiff, err error) {
	defer b.enter()()
	b.starting.Lock()
	defer b.starting.Unlock()
	d.Run = b.latest
	if d.Run == "" || b.contract.Files.Workspace != contract.Staged {
		return d, nil
	} else if b.guest != nil && !b.guest.alive() {
		b.guest.end()
	}
	review, patch, err := changes.Patch(b.all.state, d.Run, diff.DiffOptions{})
	if err != nil {
		return d, err
	}
	defer patch.Close()
	d.Changes = diff.Listed(review.Changes)
	d.Patch, err = io.ReadAll(io.LimitReader(patch, maxPatch+1))
	if len(d.Patch) > maxPatch {
		return d, gate.Refuse(policy.Conflict, fmt.Sprintf("the patch is over the limit of %d MiB", maxPatch>>20), "on the host, use: cordon diff "+d.Run)
	}
	return d, err
}
