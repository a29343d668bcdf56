package fleet

import (
	"context"
	"fmt"
	"io"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

// maxPatch bounds the patch that a harness is sent.
const maxPatch = 32 << 20

// Diff returns what the sandbox has staged.
func (b *Sandbox) Diff(ctx context.Context, by Caller) (d SandboxDiff, err error) {
	defer b.touch()
	if err := by.mayLook(); err != nil {
		return d, err
	} else if e := b.entry(); e.latest() == "" || e.Recipe.Bare {
		return SandboxDiff{Run: e.latest()}, nil
	} else if b.isFromElsewhere() {
		if _, err := b.ensure(ctx, by); err != nil {
			return d, err
		}
	}
	b.starting.Lock()
	defer b.starting.Unlock()
	d.Run = b.entry().latest()
	if b.contract != nil && b.contract.Files.Workspace != contract.Staged {
		return d, nil
	} else if w := b.current(); w != nil && !w.alive() {
		w.end()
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
