package supervisor

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/base/dirwatch"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/standin"
)

// A run sees some of the host's own files: a live workspace, large ignored folders, and what the contract
// grants. A mount covers only the file that was there, so what the user makes or saves later is covered anew.

// hostViews lists the host's folders in which a match of files.hide could appear to the run.
func (x *Run) hostViews() (dirs []string) {
	for _, m := range x.layout.Root.Mounts {
		switch {
		case len(m.Parts) > 0:
			for _, part := range m.Parts {
				dirs = append(dirs, filepath.Join(m.Target, part))
			}
		case m.Source == m.Target:
			dirs = append(dirs, m.Target)
		}
	}
	return dirs
}

// hides reports whether a mask matches path, or with below, could match something in it.
func hides(masks []sandbox.Mask, path string, below bool) bool {
	return slices.ContainsFunc(masks, func(m sandbox.Mask) bool {
		if m.Readable || !layout.Within(path, m.Base) {
			return false
		}
		relative, _ := filepath.Rel(m.Base, path)
		glob := strings.TrimSuffix(strings.TrimSuffix(m.Glob, "/"), "/**")
		if !below {
			return doublestar.MatchUnvalidated(glob, relative)
		}
		for dir := filepath.Dir(glob); dir != "."; dir = filepath.Dir(dir) {
			if doublestar.MatchUnvalidated(dir, relative) {
				return true
			}
		}
		return relative == "."
	})
}

// planCovers works out which folders to watch, and has init keep room for covers if there are any.
func (x *Run) planCovers() {
	masks := x.layout.Root.Masks
	x.watched = nil
	for _, dir := range x.hostViews() {
		if hides(masks, dir, true) {
			x.watched = append(x.watched, dir)
		}
		for _, m := range masks {
			if !m.Readable && layout.Within(m.Base, dir) && (x.staged == nil || !layout.Within(m.Base, x.Place.Workspace)) {
				x.watched = append(x.watched, m.Base)
			}
		}
	}
	if x.uncopied != nil && x.staged == nil {
		x.watched = append(x.watched, x.Place.Workspace)
	} else if x.uncopied != nil {
		x.watched = append(x.watched, slices.DeleteFunc(x.writtenDirectly(), func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || !info.IsDir()
		})...)
	}
	x.watched = slices.Compact(slices.Sorted(slices.Values(x.watched)))
	x.layout.Root.LateCovers = len(x.watched) > 0
}

// keepCovered goes on until ctx ends. A run in which a file cannot be covered is ended.
func (x *Run) keepCovered(ctx context.Context) {
	masks, failed := x.layout.Root.Masks, false
	fail := func(err error) {
		if !failed && ctx.Err() == nil {
			failed = true
			x.tellUser("the run is ended, as new files with credentials could not be kept from it: "+err.Error(), true)
			x.box.End()
		}
	}
	tree := dirwatch.Tree{
		Tops: x.watched,
		Enter: func(dir string) bool {
			inLive := x.uncopied != nil && layout.Within(dir, x.Place.Workspace) && x.seesDirectly(dir) && !standin.IsInstalled(filepath.Base(dir))
			return !hides(masks, dir, false) && (inLive || hides(masks, dir, true))
		},
		Found: func(path string) {
			if err := x.coverLate(path, hides(masks, path, false)); err != nil {
				fail(err)
			}
		},
	}
	if err := tree.Watch(ctx); err != nil {
		x.tellUser("files that appear during this run may not be covered, as their folders cannot be watched: "+err.Error(), true)
	}
}

// coverLate leaves alone the files that the run itself is likely to be writing, since a cover is read-only.
func (x *Run) coverLate(path string, hidden bool) error {
	if hidden {
		return x.box.Cover(sandbox.Cover{Path: path, Hide: true})
	}
	_, known := x.covered[path]
	isUsers := known || standin.IsWellKnown(path) || standin.IsSettings(path) && filepath.Dir(path) == x.Place.Workspace
	if x.uncopied == nil || !isUsers || !x.seesDirectly(path) {
		return nil
	}
	copied := false
	shown, err := x.uncopied.SearchFile(path, func(value string) bool {
		isShown := slices.ContainsFunc(slices.Collect(maps.Values(x.covered)), func(text []byte) bool { return bytes.Contains(text, []byte(value)) })
		copied = copied || isShown
		return isShown
	})
	if copied && !known {
		x.covered[path] = nil
		x.tellUser(path+" has stand-ins that the run copied, and not your credentials", false)
	}
	if err != nil || shown == nil {
		return err
	}
	if !known {
		defer x.tellUser("the run now sees stand-ins for the credentials in "+path+", and cannot write it", false)
	}
	x.covered[path] = shown
	return x.box.Cover(sandbox.Cover{Path: path, Data: shown})
}
