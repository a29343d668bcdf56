package promote

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/proofs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// rejectedPatch is the name of a patch that a verifier did not accept.
const rejectedPatch = "rejected.diff"

// Reaches reports whether path, or any link on the way to it, is in dir.
func Reaches(path, dir string) bool {
	real, _ := layout.Follow(path)
	return hostfs.Within(real, dir) || statedir.LeadsThrough(path, dir)
}

// CheckOut returns the real path of the folder for a run's patch and proof, if that will do. It makes nothing.
func CheckOut(dir string, request supervisor.Request) (string, error) {
	refuse := func(why string) (string, error) {
		return "", &statedir.InputError{Msg: "--out " + dir + ": " + why, Hint: "name a new folder that the run cannot write"}
	}
	c := request.Contract
	if c.Files.Workspace != contract.Staged {
		return "", &statedir.InputError{Msg: "--out needs a staged workspace, and the contract makes it " + string(c.Files.Workspace)}
	} else if c.Promote != nil {
		return "", &statedir.InputError{Msg: "--out writes a patch, and the contract promotes a product", Hint: "use --apply, then cordon proof export"}
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		return refuse(err.Error())
	}
	real, _ := layout.Follow(path)
	for _, written := range c.Files.Write {
		written, _ = layout.Follow(written)
		if Reaches(path, written) || hostfs.Within(written, real) {
			return refuse("the run writes directly to " + written)
		}
	}
	if real == request.Place.Workspace {
		return refuse("it is the workspace")
	} else if statedir.LeadsThrough(path, request.Place.Workspace) && !hostfs.Within(real, request.Place.Workspace) {
		return refuse("a link in the workspace leads out of it, to " + real)
	}
	if entries, err := os.ReadDir(real); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return refuse("it is not an empty folder")
	}
	at := real
	for err = unix.ENOENT; errors.Is(err, unix.ENOENT); at = filepath.Dir(at) {
		err = unix.Access(at, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return refuse(err.Error())
	}
	return real, nil
}

// An Output is what became of a run that hands its result over as a patch.
type Output struct {
	Review   changes.Review // all that the run changed
	LeftOut  []stage.Change // what neither the patch nor the verifiers have
	Verdicts []Verdict
	Accepted bool
	Refusal  string // why not, if the command succeeded
	Commits  diff.Handover
	Bundle   string // the path of the file that has the commits, if there is one
	Patch    string // the path of the file, if there is one
	Proof    string
}

// Out verifies what a patch can carry of an ended run's changes, and writes that
// patch and the run's proof to dir, as CheckOut returned it. It applies nothing.
func Out(s *statedir.Dir, r store.Run, succeeded bool, dir string) (out Output, err error) {
	var patch *os.File
	var commits commitFiles
	defer commits.close()
	detail := map[string]any{}
	switch {
	case !succeeded:
	case r.State == store.Staged:
		patch, err = judgePatch(s, r.ID, dir, &out, &commits, detail)
	default:
		patch, err = changes.Spool(s, func(io.Writer) error { return nil })
		out.Accepted = true
	}
	if patch != nil {
		defer patch.Close()
		err = errors.Join(err, noteDigest(detail, "digest", patch))
	}
	if len(out.Commits.Refs) > 0 {
		err = errors.Join(err, noteDigest(detail, "bundle", commits.bundle))
	}
	out.Accepted = out.Accepted && err == nil
	files := slices.DeleteFunc(slices.Clone(out.LeftOut), func(c stage.Change) bool { return c.Git || c.Dir })
	detail["accepted"], detail["left_out"] = out.Accepted, len(files)
	log := s.Store.Log(r.ID)
	if logErr := errors.Join(log.Append(proof.Event{Kind: proof.KindPatch, Message: out.Refusal, Detail: detail}), log.Close(nil)); logErr != nil {
		return out, errors.Join(err, logErr)
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return out, errors.Join(err, errors.New(dir+" is no longer empty"))
	}
	if exportErr := proofs.ExportRun(s, r.ID, proofs.Export{Dir: filepath.Join(dir, "proof")}); exportErr != nil {
		return out, errors.Join(err, exportErr)
	}
	out.Proof = filepath.Join(dir, "proof")
	if err != nil || patch == nil {
		return out, err
	}
	out.Patch = filepath.Join(dir, rejectedPatch)
	if out.Accepted {
		out.Patch = filepath.Join(dir, proofdir.PatchName)
	}
	if len(out.Commits.Refs) > 0 && out.Accepted { // first, so that whoever finds the patch finds these too
		out.Bundle = filepath.Join(dir, proofdir.BundleName)
		if err := errors.Join(placePatch(commits.bundle, out.Bundle), placePatch(commits.text, filepath.Join(dir, proofdir.CommitsName))); err != nil {
			return out, err
		}
	}
	return out, placePatch(patch, out.Patch)
}

func noteDigest(detail map[string]any, key string, file *os.File) error {
	sum := sha256.New()
	_, err := io.Copy(sum, file)
	detail[key] = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return err
}

// commitFiles are a run's commits as a bundle, and as text.
type commitFiles struct{ bundle, text *os.File }

func (f *commitFiles) close() { _, _ = f.bundle.Close(), f.text.Close() }

func (c *candidate) spoolCommits(files *commitFiles) (commits diff.Handover, err error) {
	_ = changes.ArmLate(c.staged) // without the values, the text only names the files
	var text bytes.Buffer
	files.bundle, err = changes.Spool(c.state, func(w io.Writer) (err error) {
		text.Reset()
		commits, err = diff.WriteHandover(c.staged, c.plan, w, &text)
		return err
	})
	if err != nil {
		return diff.Handover{}, err
	} else if commits.Lost {
		left := commits.LeftOut[0]
		return commits, fmt.Errorf("%w: the run has work on %s that would be left out: %s", diff.ErrNoPatch, left.Name, left.Waits)
	}
	files.text, err = changes.Spool(c.state, func(w io.Writer) error {
		_, err := w.Write(text.Bytes())
		return err
	})
	return commits, err
}

func judgePatch(s *statedir.Dir, id, dir string, out *Output, commits *commitFiles, detail map[string]any) (*os.File, error) {
	c, err := openCandidate(s, id)
	if err != nil {
		return nil, err
	}
	defer c.close()
	if err := c.choosePatch(dir, out); err != nil {
		return nil, err
	}
	var patch *os.File
	if out.Commits, err = c.spoolCommits(commits); err == nil {
		patch, err = changes.Spool(s, func(w io.Writer) error { return diff.WritePlanPatch(c.staged, c.plan, w) })
	}
	if errors.Is(err, diff.ErrNoPatch) {
		out.Refusal = err.Error()
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err = c.verifyOnly(nil); err == nil {
		err = c.checkView()
	}
	c.noteVerdicts(detail)
	decision := c.judgeVerdicts()
	out.Verdicts, out.Accepted = c.verdicts, decision.Allowed()
	if !out.Accepted {
		out.Refusal = decision.Reason
	}
	return patch, errors.Join(err, c.log.Close(nil))
}

// choosePatch selects what is not held, not ignored, not in dir, and can be said in a patch.
func (c *candidate) choosePatch(dir string, out *Output) (err error) {
	review := &out.Review
	if *review, err = diff.Write(c.staged, diff.DiffOptions{}, nil); err != nil {
		return err
	}
	without := map[string]bool{}
	for _, change := range review.Changes {
		path := filepath.Join(c.run.Workspace, change.Path)
		without[change.Path] = review.Ignored[change.Path] != "" || hostfs.Within(path, dir) || !change.Dir && hostfs.Within(dir, path)
	}
	if err := diff.Unpatchable(c.staged, without); err != nil {
		return err
	}
	if err := c.choose(apply.Selection{Without: without, FilesOnly: true, Bundled: true}); err != nil {
		return err
	}
	carried := map[string]bool{}
	for _, change := range c.plan.Changes {
		carried[change.Path] = true
	}
	out.LeftOut = slices.DeleteFunc(slices.Clone(review.Changes), func(c stage.Change) bool { return carried[c.Path] || c.Applied })
	return nil
}

// placePatch gives the file its name only once it is whole.
func placePatch(patch *os.File, path string) error {
	draft := filepath.Join(filepath.Dir(path), ".partial")
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if _, err = patch.Seek(0, io.SeekStart); err == nil {
		_, err = io.Copy(file, patch)
	}
	if err = errors.Join(err, statedir.SyncedFile{File: file}.Close()); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
