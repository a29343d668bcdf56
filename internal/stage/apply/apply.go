// Package apply works out what a run's changes would do to the workspace as it is now, and then
// makes them, all or nothing: never over the user's own edits, and never through a link.
// Undo and the recovery from an interrupted apply use the same journal.
//
// It runs nothing, git included.
package apply

import (
	"fmt"

	"github.com/cordon-run/cordon/internal/stage"
)

// Selection picks what to apply. Its zero value is every change that is not held.
type Selection struct {
	Paths       []string        // relative to the workspace, or absolute; a folder selects all below it
	Without     map[string]bool // paths, as Change has them, to leave behind
	IncludeHeld bool
	Force       bool   // override conflicts, keeping the user's version for undo
	Verbatim    bool   // merge nothing: whatever both sides changed is a conflict
	Run         string // names the branch cordon/RUN

	FilesOnly bool                  // leave git's own data behind
	Bundled   bool                  // with FilesOnly: the commits are handed over apart, and so are judged too
	Hunks     map[string]HunkChoice // of these files, take only some changes
}

// A Branch has commits of the run that did not go onto the branch that the user has checked out.
type Branch struct {
	Repo         string // the git directory, relative to the workspace
	Name, Landed string // without refs/heads/: the one that they are meant for, and the one that has them
	Commit       string
	Why          string // a clause, such as "your branch main has gone another way"
	First        string // what the user must do before Command, if anything
	Command      string // merges the two, in a shell at the top of the workspace
}

// Conflict is a path that the user has changed too.
type Conflict struct {
	Path, Why string
	Ref       string // the ref's name, if it is a git ref
	Displaced string // the ref's value on the host, which Force replaces
	Final     bool   // Force does not override it
}

// ConflictError is returned when conflicts stop an apply or an undo. Nothing was changed but what is Left.
type ConflictError struct {
	Conflicts []Conflict
	Left      []string // written to just after they were replaced, and so not put back
	KeptIn    string   // the folder that has other versions of the user's files, if any
}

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
	Changes    []stage.Change
	Held       []stage.Change // selected, but left behind
	Barred     []stage.Change // selected, but left behind for a secret
	Insists    bool           // the selection asks for one of those, by its name or by a flag
	Conflicts  []Conflict     // these stop it; with Force, only those of stand-ins
	Overridden []Conflict     // the conflicts that Force set aside
	Merged     []string       // the files that get the changes of both sides
	Branches   []Branch
	Digest     string            // hexadecimal SHA-256 over exactly what would be written
	Refs       []stage.RefUpdate // those that move, by the name that each gets
	Indexes    []IndexUpdate     // those that an apply writes
	Notes      []string          // what else the user should know of it
	Concealed  []string          // set by View: the files of the user's that have stand-ins there
	KeptIn     string            // set by Apply or Undo: the folder that has the user's displaced files
	Late       []string          // those of them that were written to while they were being replaced

	Planner *Planner
	left    []string // what a rollback could not put back
}

// Recovered describes an interrupted apply or undo that has been settled.
type Recovered struct {
	StageDir  string
	Undo      bool
	Began     bool     // it had got as far as to write in the workspace
	Completed bool     // false if it was rolled back
	Digest    string   // of its plan
	Left      []string // paths that were not rolled back, since the user has changed them
	KeptIn    string   // the folder that has other versions of the user's files, if any
}

// A HunkChoice picks some of the hunks that Stage.Hunks gave for a file.
type HunkChoice struct {
	Version string
	Take    []bool
}

// IndexUpdate is a git index whose entries for held paths change.
type IndexUpdate struct {
	Repo string   // the git directory, relative to the workspace
	Held []string // held paths whose entries are added, changed or removed

}
