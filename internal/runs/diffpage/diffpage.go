// Package diffpage prepares a run's changes for the console, and applies or discards exactly what it showed.
package diffpage

import (
	"archive/zip"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/proofs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// The limits of a Sheet.
const (
	maxSheetFiles = 500
	maxFileLines  = 2000
	maxSheetBytes = 2 << 20
	maxLineBytes  = 4096
)

// A Page is a run's changes, cut to fit a page. Its text is the workload's.
type Page struct {
	// Digest binds an apply or a discard to these changes. It is empty, and so matches nothing, if they changed while they were read.
	Digest string

	Files []FileChange // the held ones first
	More  int          // files that are left out
	Notes []string     // about git's data, and what cannot be applied

	// These count all files, shown or not. Each file is in one of them.
	Applied  int // an apply has written them to the workspace
	OnBranch int // they come to the workspace with one of Merges
	Held     int // only an apply that includes held files takes them
	Secret   int // no apply takes them
	Waiting  int // the next apply takes them

	Merges      []promote.Merge
	Destination string // set if the contract promotes a product there, and nothing to the workspace
}

// Total counts the files, shown or not.
func (s Page) Total() int { return s.Applied + s.OnBranch + s.Held + s.Secret + s.Waiting }

func (s *Page) count(f FileChange) {
	switch {
	case f.OnBranch:
		s.OnBranch++
	case f.Applied:
		s.Applied++
	case f.Secret:
		s.Secret++
	case f.Held:
		s.Held++
	default:
		s.Waiting++
	}
}

// ShowsHeld reports whether each held file that could be applied is on the sheet whole.
func (s Page) ShowsHeld() bool {
	shown := 0
	for _, f := range s.Files {
		if f.Held && !f.Secret && !f.Applied && !f.Cut {
			shown++
		}
	}
	return shown == s.Held
}

// A FileChange is one path of a Sheet.
type FileChange struct {
	Path, From, Kind, Reason       string // From is set for a rename
	Held, Secret, Applied, Ignored bool
	OnBranch                       bool     // it is applied, but only to a branch that is not merged
	Lines                          []string // of its patch
	Cut                            bool     // some lines, or parts of them, are left out
}

// ZipProof calls open once a run's proof is whole, and writes that as a zip of the folder proof.
func ZipProof(s *statedir.Dir, id string, open func() io.Writer) error {
	scratch, err := os.MkdirTemp(s.Home, "zip-") // not the shared temporary folder, which a contract may let a run read
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := proofs.ExportRun(s, id, proofs.Export{Dir: filepath.Join(scratch, "proof")}); err != nil {
		return err
	}
	w := zip.NewWriter(open())
	return errors.Join(w.AddFS(os.DirFS(scratch)), w.Close())
}
