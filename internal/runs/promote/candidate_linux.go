package promote

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/verifier"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/stage/product"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/treecopy"
	"github.com/cordon-run/cordon/internal/store"
)

// A candidate is one selection of a run's changes on its way to promotion.
type candidate struct {
	changes.Terms
	state  *statedir.Dir
	run    store.Run
	log    *store.Log
	staged *stage.Stage
	turn   *apply.Lock // if it is to be applied

	plan   *apply.Plan
	notes  diff.Notes
	result verifier.Result
	digest string // of the result's manifest

	scratch    *statedir.Scratch
	view       []preview.ViewTree // only if a verifier or a destination needs it
	tips       []preview.TipView  // of the branches whose files are not the view's
	viewDigest string
	verdicts   []Verdict
}

func openCandidate(s *statedir.Dir, id string) (*candidate, error) {
	staged, r, err := changes.OpenStage(s, id, changes.OpenForChange)
	if err != nil {
		return nil, err
	}
	staged.ReportProgress = s.Progress
	c := &candidate{state: s, run: r, staged: staged, log: s.Store.Log(id)}
	if c.Terms, err = changes.TermsOf(r); err == nil {
		err = changes.CheckWorkspace(r)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// openToPromote is openCandidate, once no other apply to the workspace is under way.
func openToPromote(s *statedir.Dir, r store.Run, undo bool) (*candidate, error) {
	if err := changes.CheckWorkspace(r); err != nil {
		return nil, err
	}
	waiting := func() { s.Notify("waiting for another apply to this workspace") }
	turn, err := apply.LockWorkspace(s.Home, r.Workspace, waiting, changes.RecoveryReporter(s))
	if err != nil {
		return nil, err
	}
	c, err := openCandidate(s, r.ID)
	if err != nil {
		return nil, errors.Join(err, turn.End(false))
	}
	c.turn = turn
	if c.Destination == "" {
		err = turn.Begin(c.staged, undo)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// seal puts what came of an apply or an undo on record, and only then ends its journal.
func (c *candidate) seal(state store.State) error {
	err := c.log.Close(changes.SetState(state))
	turn := c.turn
	c.turn = nil
	// The stage goes first, or the next in line would find it in use.
	return errors.Join(err, c.staged.Close(), turn.End(err == nil))
}

func (c *candidate) close() {
	c.scratch.Remove()
	_ = c.staged.Close()
	if c.turn != nil {
		_ = c.turn.End(false)
	}
}

// choose plans a selection. A product goes elsewhere, so the user's own edits are no conflict for it.
func (c *candidate) choose(selection apply.Selection) (err error) {
	if c.Destination != "" && len(selection.Paths) > 0 {
		return &statedir.InputError{Msg: "the contract promotes " + c.Contract.Promote.Product + " as a whole, so paths cannot be chosen"}
	}
	selection.Run, selection.Verbatim = c.run.ID, c.Destination != ""
	selection.Force, selection.FilesOnly = selection.Force || selection.Verbatim, selection.FilesOnly || selection.Verbatim
	if c.plan, err = apply.NewPlan(c.staged, selection); errors.Is(err, stage.ErrNoMatch) {
		return &statedir.InputError{Msg: err.Error(), Hint: "list the changes with: cordon show " + c.run.ID}
	} else if damaged, ok := errors.AsType[*stage.GitError](err); ok {
		return &statedir.StateError{Msg: damaged.Error() + "; nothing was changed", Hint: "name paths to apply only files, or mend it with: cordon run --continue " + c.run.ID}
	} else if errors.Is(err, stage.ErrStalePlan) {
		return &statedir.StateError{Msg: "the run has changed those files since they were shown; nothing was changed"}
	} else if err != nil {
		return err
	}
	c.result.Whole = len(c.Contract.Verify) > 0 || c.Destination != ""
	skipped, err := diff.Skipped(c.staged)
	for _, skip := range skipped {
		chosen := func(path string) bool { return layout.Within(filepath.Join(c.run.Workspace, skip.Path), path) }
		inGit := slices.Contains(strings.Split(skip.Path, "/"), ".git")
		if !inGit && c.promotes(skip.Path) && (len(selection.Paths) == 0 || slices.ContainsFunc(selection.Paths, chosen)) {
			c.result.Special = append(c.result.Special, fmt.Sprintf("%q cannot be carried: %s", skip.Path, skip.Why))
		}
	}
	return err
}

// promotes reports whether a path of the workspace is part of what is promoted.
func (c *candidate) promotes(name string) bool {
	return c.Destination == "" || layout.Within("/"+name, "/"+c.Contract.Promote.Product)
}

// describe lists and digests exactly what would be promoted.
func (c *candidate) describe() (err error) {
	c.result.Entries, err = diff.Manifest(c.staged, c.plan, verifier.MaxSize(c.Contract.Limits))
	c.result.TooLarge = errors.Is(err, diff.ErrTooLarge)
	if c.result.TooLarge {
		err = nil
	} else if err == nil && c.result.Whole {
		err = c.buildView()
	}
	if err == nil && c.Destination != "" && !c.result.TooLarge {
		err = c.describeProduct()
	}
	if err == nil {
		c.digest, err = c.state.Store.Attach(proof.EncodeManifest(c.result.Entries))
	}
	return err
}

func (c *candidate) buildView() (err error) {
	if c.scratch, err = c.state.NewScratch(); err != nil {
		return err
	}
	if c.view, err = preview.Build(c.staged, c.plan, c.scratch.Join("view")); err != nil {
		return err
	}
	if c.Destination == "" { // no commit goes with a product
		if c.tips, err = preview.BuildTips(c.staged, c.plan, c.view, c.scratch.Join("tips")); err != nil {
			return err
		}
	}
	c.viewDigest, err = digestViews(c.view, c.tips)
	return err
}

// digestViews covers all that the verifiers are shown.
func digestViews(view []preview.ViewTree, tips []preview.TipView) (string, error) {
	digest, err := digestView(view[0].Dir)
	for _, tip := range tips {
		next, tipErr := digestView(tip.Trees[0].Dir)
		digest, err = proof.Digest([]byte(digest+"\n"+next+"\n")), errors.Join(err, tipErr)
	}
	return digest, err
}

// churn is what an editor rewrites on its own, so no digest covers it and no verifier elsewhere sees it.
var churn = []string{".git/index", ".git/FETCH_HEAD"}

func digestView(dir string) (string, error) {
	entries, err := treecopy.Describe(dir, "", func(rel string) bool { return slices.Contains(churn, rel) })
	return proof.Digest(proof.EncodeManifest(entries)), err
}

// describeProduct lists the product as it will be once published.
func (c *candidate) describeProduct() error {
	name := c.Contract.Promote.Product
	inProduct := func(change stage.Change) bool { return c.promotes(change.Path) }
	if i := slices.IndexFunc(c.plan.Barred, inProduct); i >= 0 {
		return &statedir.StateError{Msg: c.plan.Barred[i].Path + " is never promoted: " + c.plan.Barred[i].Reason}
	} else if i := slices.IndexFunc(c.plan.Held, inProduct); i >= 0 {
		return &statedir.StateError{Msg: c.plan.Held[i].Path + ", in the product, is held: " + c.plan.Held[i].Reason, Hint: "to promote it, pass --include-held"}
	}
	entries, err := treecopy.Describe(c.view[0].Dir, name, func(string) bool { return false })
	if err != nil {
		return err
	} else if len(entries) == 0 || !slices.ContainsFunc(c.plan.Changes, inProduct) {
		return &statedir.StateError{Msg: "run " + c.run.ID + " did not produce " + name}
	}
	rules, err := protected.New(nil, c.Contract.Files.Hide)
	if err != nil {
		return err
	}
	c.result.Product, c.result.Entries = path.Base(name), entries
	for i, e := range entries {
		if rules.Hidden(e.Path) {
			return &statedir.StateError{Msg: e.Path + ", in the product, is under files.hide"}
		} else if slices.Contains(c.plan.Concealed, e.Path) {
			return &statedir.StateError{Msg: e.Path + ", in the product, has credentials of yours", Hint: "move it out of the product, or list it under files.reveal"}
		}
		entries[i].Path = c.result.Product + strings.TrimPrefix(e.Path, name)
		if e.Type != "link" {
			entries[i].Mode = product.Mode(e.Mode, e.Type == "dir")
		}
	}
	return nil
}

// checkView is the second look, after the verifiers and before the promotion.
func (c *candidate) checkView() error {
	if c.view == nil {
		return nil
	}
	digest, err := digestViews(c.view, c.tips)
	if err == nil && digest != c.viewDigest {
		err = errors.New("the result changed while it was being verified")
	}
	return err
}
