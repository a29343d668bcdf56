// Package stage keeps a workload's writes away from the host until the user applies them.
//
// It prepares the trees that a sandbox mounts, works out what changed, and
// carries the changes over all or nothing: never over the user's own edits,
// never through a link, and never a file that the host would run or obey
// unless asked. It runs nothing, git included.
//
// It assumes that the workload is hostile but stopped whenever a staged tree
// is read, and that the stage's own folder is out of the workload's reach.
// Held secrets apart, it does not judge content: an applied source file can do anything once run.
package stage

import (
	"errors"
	"fmt"
)

// MaxDepth is how many folders deep a change may lie. Anything deeper is skipped.
const MaxDepth = 512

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
	// ErrStalePlan means that a plan no longer describes what would be written.
	ErrStalePlan = errors.New("the changes differ from those that were planned")
)

// Method is how a tree is staged.
type Method string

// The two methods.
const (
	Overlay Method = "overlay"
	Copy    Method = "copy"
)

// Tree is one host folder and its staged counterpart.
type Tree struct {
	Host   string
	Method Method
	Why    string // why a copy was needed
	Dir    string // for Overlay, holds upper/ and work/; for Copy, is the copy
}

// Options says what to stage and what to hold.
type Options struct {
	Workspace  string
	Copy       bool                                    // stage by copy even where an overlay would serve
	CanOverlay func(host string) (ok bool, why string) // may be nil
	Protect    []string                                // globs from the workspace
	Hold       []string                                // absolute paths: the contract and what it references
	Hide       []string                                // globs; changes to them are held too
	Progress   func(Progress)                          // may be nil
	Secrets    []SecretSource                          // with any, Capture needs SearchWith
}

// SecretSource is what a later process needs to find a secret's value again. It holds no value.
type SecretSource struct {
	Name, Kind, Value, Dir string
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
}

// IndexUpdate is a git index whose entries for held paths change.
type IndexUpdate struct {
	Repo       string   // the git directory, relative to the workspace
	Held       []string // held paths whose entries are added, changed or removed
	Incomplete string   // if not empty, why Held may be missing some
}

// Selection picks what to apply. Its zero value is every change that is not held.
type Selection struct {
	Paths       []string        // relative to the workspace, or absolute; a folder selects all below it
	Without     map[string]bool // paths, as Change has them, to leave behind
	IncludeHeld bool
	Force       bool   // override conflicts, keeping the user's version for undo
	Verbatim    bool   // merge nothing: whatever both sides changed is a conflict
	Run         string // names the branch cordon/RUN
}

// Branch is a branch that the user and the run have taken different ways.
type Branch struct {
	Repo         string // the git directory, relative to the workspace
	Name, Landed string // without refs/heads/: the user's, which is left alone, and the one for the run's commits
	Commit       string
	Command      string // merges the two, in a shell at the top of the workspace
}

// Conflict is a path that the user has changed too.
type Conflict struct {
	Path, Why string
	Ref       string // the ref's name, if it is a git ref
	Displaced string // the ref's value on the host, which Force replaces
}

// ConflictError is returned when conflicts stop an apply or an undo. Nothing was changed.
type ConflictError struct{ Conflicts []Conflict }

func (e *ConflictError) Error() string {
	if len(e.Conflicts) == 0 {
		return "conflict"
	}
	text := fmt.Sprintf("conflict at %q: %s", e.Conflicts[0].Path, e.Conflicts[0].Why)
	if more := len(e.Conflicts) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more)", more)
	}
	return text
}

// Plan is what an apply or an undo would do.
type Plan struct {
	Changes    []Change
	Held       []Change   // selected, but left behind
	Barred     []Change   // selected, but left behind for a secret
	Insists    bool       // the selection asks for one of those, by its name or by a flag
	Conflicts  []Conflict // these stop it; always empty with Force
	Overridden []Conflict // the conflicts that Force set aside
	Merged     []string   // the files that get the changes of both sides
	Branches   []Branch
	Digest     string        // hexadecimal SHA-256 over exactly what would be written
	Refs       []RefUpdate   // those that move, by the name that each gets
	Indexes    []IndexUpdate // those that an apply writes
	KeptIn     string        // set by a forced Apply or Undo: the folder that has the user's overridden files
	// KeepUnder is where the caller wants KeptIn made. By default it is kept/STAGE, beside the journals.
	KeepUnder string

	selection Selection
	undo      bool
}

// Recovered describes an interrupted apply or undo that Recover has settled.
type Recovered struct {
	StageDir  string
	Undo      bool
	Completed bool     // false if it was rolled back
	Digest    string   // of its plan
	Kept      []string // where files that the user edited after the crash were put
}

// Progress says how far a long step has come. Total is 0 if it is not known.
type Progress struct {
	Step        string
	Done, Total int
	Bytes       int64
	Over        bool // the last report of this step
}
