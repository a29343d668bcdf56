package changes

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/stored"
)

// ErrNoChanges means that a run has no stage: it changed nothing, or its changes are gone.
var ErrNoChanges = errors.New("has no staged changes")

// OpenCaptured opens a stage for reading. If the end of the run could not work
// out the changes, on a full disk say, it tries again.
func OpenCaptured(dir string) (*stage.Stage, error) {
	staged, err := stored.OpenShared(dir)
	if err != nil {
		return nil, err
	}
	if staged.Captured() {
		return staged, nil
	}
	_ = staged.Close()
	return OpenForChange(dir)
}

func OpenForChange(dir string) (*stage.Stage, error) { return openWith(dir, captureLate) }

// openUnattended reads no secret's source, and so may fail with stage.ErrNotSearched.
func openUnattended(dir string) (*stage.Stage, error) { return openWith(dir, (*stage.Stage).Capture) }

func openWith(dir string, capture func(*stage.Stage) error) (*stage.Stage, error) {
	staged, err := stored.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := capture(staged); err != nil {
		_ = staged.Close()
		return nil, err
	}
	return staged, nil
}

// A Review is what a run would change, or has.
type Review = diff.Review

// ListChanges lists a run's changes.
func ListChanges(s *statedir.Dir, id string, o *diff.DiffOptions) (Review, error) {
	if o == nil {
		o = &diff.DiffOptions{}
	}
	return diffOf(s, id, *o, nil)
}

// Patch is Review with a patch, which the caller closes. That is a file of its
// own, so that a slow reader keeps no stage locked and no run frozen.
func Patch(s *statedir.Dir, id string, o diff.DiffOptions) (review Review, patch *os.File, err error) {
	patch, err = Spool(s, func(w io.Writer) (err error) {
		review, err = diffOf(s, id, o, w)
		return err
	})
	return review, patch, err
}

// Spool returns a file with no name, at its start. On a full disk it calls fill again, for one in memory.
func Spool(s *statedir.Dir, fill func(io.Writer) error) (*os.File, error) {
	filled := func(file *os.File) (*os.File, error) {
		err := fill(file)
		if err == nil {
			_, err = file.Seek(0, io.SeekStart)
		}
		if err != nil {
			file.Close()
			return nil, err
		}
		return file, nil
	}
	if fd, err := unix.Open(s.Home, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600); err == nil {
		if file, err := filled(os.NewFile(uintptr(fd), "patch")); !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
			return file, err
		}
	}
	fd, err := unix.MemfdCreate("patch", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make room for the patch: %w", err)
	}
	return filled(os.NewFile(uintptr(fd), "patch"))
}

func diffOf(s *statedir.Dir, id string, o diff.DiffOptions, patch io.Writer) (review Review, err error) {
	staged, _, err := OpenStage(s, id, OpenCaptured)
	if errors.Is(err, ErrNoChanges) && o.To == "" {
		return review, nil
	} else if err != nil {
		return review, err
	}
	defer staged.Close()
	if refs, _ := diff.Refs(staged); patch != nil && (len(refs) > 0 || o.To != "") {
		_ = ArmLate(staged) // without the values, the files of commits are only named
	}
	if review, err = diff.Write(staged, o, patch); errors.Is(err, stage.ErrNoMatch) {
		return review, &statedir.InputError{Msg: err.Error(), Hint: "list the changes with: cordon show " + id}
	}
	return review, CheckpointError(id, err)
}

// ResolveAgain gives the values that a stage's sources have now.
func ResolveAgain(sources []stage.SecretSource, o secret.Options) (*redact.Redactor, error) {
	var c contract.Contract
	for _, s := range sources {
		if s.Kind == "" {
			return nil, fmt.Errorf("the source of secret %s was not kept, as it spells out the value", s.Name)
		}
		o.Writable = append(o.Writable, s.Writable...)
		c.Secrets = append(c.Secrets, contract.Secret{Name: s.Name, From: contract.SecretSource{Kind: contract.SourceKind(s.Kind), Value: s.Value, Dir: s.Dir, Variable: s.Variable}})
	}
	set, err := runsecrets.Resolve(&c, o)
	return set.Redactor(), err
}

// captureLate captures a stage whose run was cut off before the search.
func captureLate(staged *stage.Stage) error {
	if err := staged.Capture(); !errors.Is(err, stage.ErrNotSearched) {
		return err
	} else if err := ArmLate(staged); err != nil {
		return err
	}
	return stored.Capture(staged)
}

// ArmLate gives a stage the values that its secrets have now.
func ArmLate(staged *stage.Stage) error {
	if len(staged.Rec.Secrets) == 0 {
		return nil
	}
	values, err := ResolveAgain(staged.Rec.Secrets, secret.Options{Env: os.Environ(), Home: statedir.UserHome(), Seed: staged.Rec.Seed})
	if err != nil {
		return &statedir.StateError{
			Msg:  "the changes have yet to be searched for secrets: " + err.Error(),
			Hint: "try again where the secret can be resolved, or search under the contract with: cordon run --continue RUN -- true",
		}
	}
	staged.SearchWith(values)
	return nil
}
