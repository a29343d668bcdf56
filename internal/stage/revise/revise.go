// Package revise changes what a run has at a person's request: it brings in their later work,
// goes back to a checkpoint, drops some paths, or begins a fork. What it replaces becomes a checkpoint first.
package revise

import (
	"github.com/cordon-run/cordon/internal/stage/apply"
)

// Synced says what Sync did about what both sides had changed.
type Synced struct {
	Merged    []string
	Conflicts []apply.Conflict // each side keeps its version of these
	Final     []string         // applied, and edited since, so no longer to be undone
	Notes     []string
}

// A SyncError says why the user's state and the run's cannot be joined. Nothing was changed.
type SyncError struct{ Why, Hint string }

func (e *SyncError) Error() string { return e.Why }
