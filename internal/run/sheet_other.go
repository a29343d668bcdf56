//go:build !linux

package run

import "github.com/cordon-run/cordon/internal/store"

func needsLinux() error {
	return &StateError{Msg: "reading, applying and discarding changes needs Linux", Hint: "use the host that ran it"}
}

// Sheet needs a stage, and so Linux.
func (s *Site) Sheet(store.Run) (Sheet, error) { return Sheet{}, needsLinux() }

// StageVersion needs a stage, and so Linux.
func (s *Site) StageVersion(store.Run) string { return "" }

// ApplyAs needs a stage, and so Linux.
func (s *Site) ApplyAs(store.Run, string, string, bool) error { return needsLinux() }

// DiscardHere needs a stage, and so Linux.
func (s *Site) DiscardHere(store.Run, string, string) error { return needsLinux() }
