// Package places says where things are in a sandbox that has no mounts: each is at its Source, and not at its Target.
package places

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// A Dir is the private folder that a sandbox has for as long as it lives.
type Dir string

// DirPrefix begins its name.
const DirPrefix = "cordon-run-"

// Temp is the workload's $TMPDIR.
func (d Dir) Temp() string { return string(d) + "/tmp" }

// Shared stands for /dev/shm.
func (d Dir) Shared() string { return string(d) + "/shm" }

// File returns where the content of a sandbox.File is.
func (d Dir) File(path string) string { return string(d) + "/files" + path }

// Remove removes it, whatever modes the workload has left.
func (d Dir) Remove() {
	if !strings.HasPrefix(filepath.Base(string(d)), DirPrefix) || os.RemoveAll(string(d)) == nil {
		return
	}
	_ = filepath.WalkDir(string(d), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(string(d))
}

// Within reports whether path is dir or lies below it. Both are clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Covering returns the innermost mount whose Target has path, or nil.
func Covering(mounts []sandbox.Mount, path string) (found *sandbox.Mount) {
	for i, m := range mounts {
		if Within(path, m.Target) && (found == nil || len(m.Target) >= len(found.Target)) {
			found = &mounts[i]
		}
	}
	return found
}

// Locate returns where the workload finds what a mount would have shown at path.
func Locate(mounts []sandbox.Mount, path string) string {
	if m := Covering(mounts, path); m != nil {
		return m.Source + path[len(m.Target):]
	}
	return path
}

// MayMatchIn reports whether a mask could match something below dir, now or later.
func MayMatchIn(m sandbox.Mask, dir string) bool {
	if Within(m.Base, dir) {
		return true
	}
	relative, ok := strings.CutPrefix(dir, strings.TrimSuffix(m.Base, "/")+"/")
	if !ok {
		return false
	} else if strings.Contains(m.Glob, "{") { // a choice may have slashes in it
		return true
	}
	for above := filepath.Dir(m.Glob); above != "." && above != "/"; above = filepath.Dir(above) {
		if doublestar.MatchUnvalidated(above, relative) {
			return true
		}
	}
	return false
}

// MayMatch reports whether a mask could cover path, or something below it.
func MayMatch(m sandbox.Mask, path string) bool {
	m.Glob = strings.TrimSuffix(strings.TrimSuffix(m.Glob, "/"), "/**")
	for at := path; at != m.Base && Within(at, m.Base); at = filepath.Dir(at) {
		if relative, _ := filepath.Rel(m.Base, at); doublestar.MatchUnvalidated(m.Glob, relative) {
			return true
		}
	}
	return MayMatchIn(m, path)
}
