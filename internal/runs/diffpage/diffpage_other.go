//go:build !linux

package diffpage

import (
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func needsLinux() error {
	return &statedir.StateError{Msg: "reading, applying and discarding changes needs Linux", Hint: "use the host that ran it"}
}

// Build needs a stage, and so Linux.
func Build(*statedir.Dir, store.Run) (Page, error) { return Page{}, needsLinux() }

// StageVersion needs a stage, and so Linux.
func StageVersion(*statedir.Dir, store.Run) string { return "" }

// ApplyAs needs a stage, and so Linux.
func ApplyAs(*statedir.Dir, store.Run, string, string, bool) error { return needsLinux() }

// DiscardHere needs a stage, and so Linux.
func DiscardHere(*statedir.Dir, store.Run, string, string) error { return needsLinux() }
