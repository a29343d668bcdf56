package format1

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/record"
)

const format = 1

// The files in a stage's folder.
const (
	setupFile    = "setup"
	manifestFile = "manifest"
	baseFile     = "base"  // texts, end to end
	savedDir     = "saved" // what applies have replaced, a folder for each
	surveyFile   = "survey"
	firstTree    = "tree0"
)

// Setup is what was known before the workload started.
type Setup struct {
	Workspace string
	Git       struct {
		Dirs, Alternates []string
		GitDir, Refused  string
	}
	Trees               []Tree
	Protect, Hold, Hide []string
	Secrets             []struct {
		Name, Kind, Value, Dir string
		Writable               []string
	}
	OwnLines map[Place]int64 // the start of each git directory that a sync left behind
	Round    int             // counts mounts and syncs; a manifest is current if it has the same number
}

// A Tree says how one folder of the host was staged.
type Tree struct {
	Host   string
	Method string
	Why    string // why it is a copy
	Start  int64  // a host file with a later ctime was edited during the run
}

func (t Tree) isCopy() bool { return t.Method == "copy" }

// A Stage is a stage's folder, with its records read.
type Stage struct {
	Setup
	Manifest Manifest
	dir      string
	survey   *survey
}

// Exists reports whether dir has a stage of this format.
func Exists(dir string) bool { return exists(filepath.Join(dir, setupFile)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Open reads the records of the stage in dir.
func Open(dir string) (*Stage, error) {
	s := &Stage{dir: dir}
	if err := record.ReadFormat(s.path(setupFile), format, &s.Setup); err != nil {
		return nil, err
	}
	if len(s.Trees) != 1+len(s.Git.Dirs) {
		return nil, fmt.Errorf("read %q: %w", s.path(setupFile), record.ErrDamaged)
	}
	err := record.ReadFormat(s.path(manifestFile), format, &s.Manifest)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, record.ErrEmpty) {
		return nil, err
	}
	return s, nil
}

func (s *Stage) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Stage) treeDir(tree int) string { return s.path("tree" + strconv.Itoa(tree)) }

// OpenTree opens the folder that has the run's files.
func (s *Stage) OpenTree(tree int) (*fstree.Root, error) {
	if s.Trees[tree].isCopy() {
		return fstree.Open(s.treeDir(tree), fstree.Read)
	}
	return fstree.Open(filepath.Join(s.treeDir(tree), "upper"), fstree.Read)
}

// Saved returns the path, from the stage's folder, of the file that an apply replaced.
func Saved(done *Outcome) string { return fstree.Join(savedDir, done.Saved) }

// Text returns a text of the base file, or nil if it was not kept.
func (s *Stage) Text(at Span) ([]byte, error) {
	if !at.Kept {
		return nil, nil
	}
	f, err := os.Open(s.path(baseFile))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text := make([]byte, at.Size)
	if _, err := f.ReadAt(text, at.Offset); err != nil {
		return nil, fmt.Errorf("read %q: %w", f.Name(), err)
	}
	return text, nil
}

// Retire makes dir no longer count as a stage of this format, which needs no disk space.
func Retire(dir string) error {
	err := os.Remove(filepath.Join(dir, setupFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return hostfs.Sync(dir)
}

// Remove deletes this format's files from dir. If it is interrupted, another call finishes the job.
func Remove(dir string) error {
	if !exists(filepath.Join(dir, firstTree)) {
		return nil
	}
	if err := Retire(dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		stem, _, _ := strings.Cut(e.Name(), ".")
		switch stem {
		case setupFile, manifestFile, baseFile, savedDir, surveyFile, leftFile, firstTree, "tree1", "flushed", "doubtful":
			if e.Name() != firstTree {
				err = errors.Join(err, fstree.RemoveTree(filepath.Join(dir, e.Name())))
			}
		}
	}
	if err != nil {
		return err
	}
	return fstree.RemoveTree(filepath.Join(dir, firstTree)) // last, as it is the sign that something is left
}
