// Package stage keeps a workload's writes away from the host until the user applies them.
//
// A run works in a copy of a snapshot of the workspace. What it changes is kept
// as a list of paths, each with the version that it began from and its own, and
// git's refs, stash and index are kept by their meaning in the same way. The
// packages hold, diff, apply and revise work on that list.
//
// It assumes that the workload is hostile but stopped whenever its changes are
// captured, and that the state folder is out of the workload's reach.
// It runs nothing, git included.
package stage

import (
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// MaxDepth is how many folders deep a change may lie. Anything deeper is skipped.
const MaxDepth = manifest.MaxDepth

var (
	// ErrBusy means that another process has the stage open.
	ErrBusy = errors.New("the staged changes are in use by another process")
	// ErrNotCaptured means that Capture has not run since the stage was last mounted.
	ErrNotCaptured = errors.New("the staged changes have not been captured")
	// ErrNotSearched means that Capture needs SearchWith first.
	ErrNotSearched = errors.New("the run was cut off before its changes were searched for secrets")
	// ErrReadOnly means that the stage was opened with OpenShared.
	ErrReadOnly = errors.New("the stage is open for reading only")
	// ErrNoMatch means that a selected path matches no change.
	ErrNoMatch = errors.New("no staged change matches")
	// ErrNoCheckpoint means that a run has no checkpoint of that number or name.
	ErrNoCheckpoint = errors.New("there is no such checkpoint")
	// ErrStalePlan means that a plan no longer describes what would be written.
	ErrStalePlan = errors.New("the changes differ from those that were planned")
)

// A Tree is one host folder and the run's copy of it.
type Tree struct {
	Host, Dir string
	Used      int64 // roughly the disk space of the copy
}

// Options says what to stage and what to hold.
type Options struct {
	Workspace  string
	Copy       bool                                    // copy large folders too, and use no overlay
	CanOverlay func(host string) (ok bool, why string) // may be nil
	Protect    []string                                // globs from the workspace
	Hold       []string                                // absolute paths: the contract and what it references
	Hide       []string                                // globs; changes to them are held too
	Reveal     []string                                // globs of files that keep their credentials
	Held       []*redact.Redactor                      // values that become their placeholders
	Seed       standin.Key                             // of those placeholders, for the runs that go on from this one
	Progress   func(Progress)                          // may be nil
	Secrets    []SecretSource                          // with any, Capture needs SearchWith
}

// SecretSource is what a later process needs to find a secret's value again. It holds no value.
type SecretSource struct {
	Name, Kind, Value, Dir string
	Variable               string
	Writable               []string // what the workload could write
}

// Kind is what happened to a path.
type Kind string

// The three kinds of change. A change of type is Modified.
const (
	Added    Kind = "added"
	Modified Kind = "modified"
	Deleted  Kind = "deleted"
)

// Change is one changed path. A new or deleted folder is listed with all that is in it.
type Change struct {
	Path    string // raw bytes, relative to the workspace
	Kind    Kind
	Held    bool
	Reason  string // why it is held
	Secret  bool   // it is held for a secret in it, and no selection applies it
	Repo    string // the git directory it is in, if any
	Git     bool   // git's own data: carried by apply, not listed in diffs
	Applied bool
	Dir     bool  // a folder, and no file or link before or after
	Size    int64 // of the new file
}

// Skip is something the workload made that cannot be applied.
type Skip struct{ Path, Why string }

// RefUpdate is a git ref that applying moves.
type RefUpdate struct {
	Repo       string   // the git directory, relative to the workspace
	Name       string   // HEAD, or a full name such as refs/heads/main
	Old, New   string   // an id, "ref: NAME", or "" where the ref does not exist
	Held       []string // held paths that the new commits touch
	Incomplete string   // if not empty, why Held may be missing some
	Waits      string   // if not empty, why the update is held
	Landed     bool     // an apply has dealt with it in another way, such as by a branch of another name
	Commits    []Commit // the newest of those that it gains
	Gained     int      // how many it gains
	Dropped    []Commit // the newest of those that it no longer has
	Lost       int      // how many those are
}

// A Commit is one that a ref gains or loses. Its text is whatever its author wrote.
type Commit struct{ ID, Author, Subject string }

// A Checkpoint is a moment of a run's files and git state.
type Checkpoint struct {
	Number int
	Name   string
	Time   time.Time
	Why    string // what it was taken for, unless it was asked for
	Digest string // of what it holds
}

// Progress says how far a long step has come.
type Progress = manifest.Progress

// A GitError means that the run's git data is damaged or incomplete, so that none of it can be applied.
type GitError struct {
	Repo string
	Err  error
}

func (e *GitError) Error() string {
	return fmt.Sprintf("the run's git data in %s is not whole: %v", e.Repo, e.Err)
}

func (e *GitError) Unwrap() error { return e.Err }
