package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// addGrants adds what the contract names. A path that cannot be granted is an error.
func (l *Layout) addGrants() error {
	files := l.in.Contract.Files
	for _, path := range slices.Sorted(slices.Values(files.Write)) { // outer folders first
		if err := l.grant("files.write", path, sandbox.Writable); err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(slices.Values(files.Read)) {
		if err := l.grant("files.read", path, sandbox.ReadOnly); err != nil {
			return err
		}
	}
	for _, path := range files.Home {
		if real, _ := Follow(path); l.forbidden(real) != "" {
			return &Error{Msg: fmt.Sprintf("files.home: %s %s", path, l.forbidden(real)), Hint: "name the files in it that are needed"}
		}
	}
	return nil
}

func (l *Layout) grant(key, path string, access sandbox.Access) error {
	real, links := Follow(path)
	refuse := func(why, hint string) error { return &Error{Msg: fmt.Sprintf("%s: %s %s", key, path, why), Hint: hint} }
	info, err := os.Lstat(real)
	switch {
	case l.forbidden(real) != "":
		return refuse(l.forbidden(real), "name the folders in it that are needed")
	case err != nil:
		return refuse("cannot be opened: "+hostfs.Cause(err).Error(), "make it, or take it out of the contract")
	case !l.writable(real) && l.throughWritable(real, links):
		return refuse("goes through a link that a run could have made", "name the place it leads to: "+real)
	case access == sandbox.Writable && Within(l.in.Workspace, real):
		return refuse("contains the workspace", "to write straight to the workspace, set files.workspace to live")
	}
	l.addLinks(links)
	isSocket := info.Mode()&os.ModeSocket != 0
	if outer := l.covering(real); access == sandbox.ReadOnly && !isSocket && outer != nil && outer.Access == sandbox.Writable && outer.Target != real {
		relative, _ := filepath.Rel(outer.Target, real)
		l.Root.Masks = append(l.Root.Masks, sandbox.Mask{Base: outer.Target, Glob: Literal(relative), Readable: true})
		return nil
	}
	if access == sandbox.ReadOnly && !isSocket && (Within(real, l.in.Workspace) || l.showing(real) != nil) {
		return nil
	}
	l.Add(sandbox.Mount{
		Source: real, Target: real, Access: access, Seal: true,
		Owned: access == sandbox.Writable || isSocket, Sockets: access == sandbox.Writable || isSocket,
	}, "listed under "+key)
	return nil
}

func (l *Layout) addMasks() {
	for _, glob := range l.in.Contract.Files.Hide {
		l.Root.Masks = append(l.Root.Masks, l.maskFor(glob))
	}
	for _, guard := range l.in.Guards { // a system folder may hold one
		if l.showing(guard.Path) != nil {
			l.Root.Masks = append(l.Root.Masks, sandbox.Mask{Base: filepath.Dir(guard.Path), Glob: Literal(filepath.Base(guard.Path))})
		}
	}
}

func (l *Layout) maskFor(glob string) sandbox.Mask {
	if !filepath.IsAbs(glob) {
		return sandbox.Mask{Base: l.in.Workspace, Glob: glob}
	}
	base, rest := doublestar.SplitPattern(glob)
	base, _ = Follow(base)
	return sandbox.Mask{Base: base, Glob: rest}
}

// Hides reports whether an entry of files.hide covers a path.
func (l *Layout) Hides(glob, path string) bool {
	real, _ := Follow(path)
	return masks(l.maskFor(glob), real)
}

func masks(mask sandbox.Mask, real string) bool {
	for at := real; Within(at, mask.Base) && at != mask.Base; at = filepath.Dir(at) {
		if relative, _ := filepath.Rel(mask.Base, at); doublestar.MatchUnvalidated(strings.TrimSuffix(mask.Glob, "/"), relative) {
			return true
		}
	}
	return false
}

// Literal returns the glob that matches exactly path.
func Literal(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`, "]", `\]`, "}", `\}`).Replace(path)
}

// Reach says what a workload can do with a path.
type Reach string

// The kinds of reach.
const (
	Absent   Reach = "absent"
	Barred   Reach = "barred" // absent, and no contract can grant it
	Hidden   Reach = "hidden"
	Readable Reach = "read-only"
	Private  Reach = "private" // it can be written, and the host's is out of sight
	Staged   Reach = "staged"
	Direct   Reach = "writable"
)

// Explain says what a workload can do with a host path, and why.
func (l *Layout) Explain(path string) (reach Reach, why string) {
	real, _ := Follow(path)
	for _, guard := range l.in.Guards {
		if Within(real, guard.Path) {
			return Barred, "it is " + guard.What + ", which no contract can grant"
		}
	}
	keptReadOnly := false
	for _, mask := range l.Root.Masks {
		if !masks(mask, real) {
			continue
		} else if !mask.Readable {
			return Hidden, fmt.Sprintf("it matches %q under files.hide", mask.Glob)
		}
		keptReadOnly = keptReadOnly || mask.Base != l.in.Workspace
	}
	m := l.showing(real)
	switch inWorkspace := Within(real, l.in.Workspace); {
	case keptReadOnly && m != nil:
		return Readable, "it is kept read-only inside " + m.Target
	case m != nil && m.Staged:
		return Staged, "it is in the workspace, which is " + string(contract.Staged)
	case m != nil && m.Access == sandbox.Writable && (!inWorkspace || Within(m.Target, l.in.Workspace)):
		return Direct, m.Target + " is " + l.reasons[m.Target]
	case inWorkspace:
		mode := l.in.Contract.Files.Workspace
		reach = map[contract.Mode]Reach{contract.Staged: Staged, contract.ReadOnly: Readable, contract.Live: Direct}[mode]
		return reach, "it is in the workspace, which is " + string(mode)
	case slices.Contains(l.Withheld, real):
		return Readable, "it is shown with its credentials replaced; name it under files.read to show it as it is"
	case m != nil:
		return Readable, m.Target + " is " + l.reasons[m.Target]
	case l.reasons[real] == copyWhy:
		return Readable, "it is " + copyWhy
	}
	for _, c := range l.caches {
		if Within(real, c.source) {
			return Private, "it is in a package cache, of which a run gets only the packages that the workspace's lock and build files name; writes go to this project's own layer"
		}
	}
	for _, copied := range l.in.Contract.Files.Home {
		if Within(path, copied) {
			return Private, "it is listed under files.home, so each run gets a copy"
		}
	}
	if slices.ContainsFunc(l.Root.Mounts, func(m sandbox.Mount) bool { return Within(real, m.Target) && omits(&m, real) }) {
		return Absent, "it is in a folder on PATH, which shows only programs and what they load"
	}
	if Within(real, l.Home) {
		return Absent, "the sandbox has a home folder of its own"
	}
	if l.Image != nil {
		return l.Image.explain(path, l.in.Contract.User)
	}
	return Absent, "it is outside the workspace, the system folders and the tools on PATH"
}
