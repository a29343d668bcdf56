package fstree

import (
	"path/filepath"
	"strings"
)

// Graft is the top-level name under which a Forest shows its second folder. No file can have it.
const Graft = "\x00git"

// A Forest is a folder, and optionally a second one from elsewhere, under one
// set of paths: a workspace, and the git directory that it has outside itself.
type Forest struct{ Main, Grafted string }

// Abs returns the real path of rel.
func (f Forest) Abs(rel string) string {
	if Within(rel, Graft) {
		return filepath.Join(f.Grafted, Below(rel, Graft))
	}
	return filepath.Join(f.Main, rel)
}

// Rel reverses Abs for a clean path. It reports false for one in neither folder.
func (f Forest) Rel(abs string) (string, bool) {
	switch {
	case abs == "":
		return "", false
	case Within(abs, f.Main):
		return Below(abs, f.Main), true
	case f.Grafted != "" && Within(abs, f.Grafted):
		return Join(Graft, Below(abs, f.Grafted)), true
	}
	return "", false
}

// Show returns rel as a person would type it in the main folder.
func (f Forest) Show(rel string) string {
	if !Within(rel, Graft) {
		return rel
	}
	shown, _ := filepath.Rel(f.Main, f.Abs(rel))
	return shown
}

// Parse reverses Show. It also takes an absolute path.
func (f Forest) Parse(path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(f.Main, path)
	}
	if rel, ok := f.Rel(filepath.Clean(path)); ok {
		return rel
	}
	rel, _ := filepath.Rel(f.Main, path)
	return strings.TrimSuffix(rel, "/")
}

// CopyIn returns the forest that a copy of f makes in dir.
func (f Forest) CopyIn(dir string) Forest {
	copied := Forest{Main: filepath.Join(dir, "tree")}
	if f.Grafted != "" {
		copied.Grafted = filepath.Join(dir, "git")
	}
	return copied
}

// Dirs lists the folders, the main one first.
func (f Forest) Dirs() []string {
	if f.Grafted == "" {
		return []string{f.Main}
	}
	return []string{f.Main, f.Grafted}
}
