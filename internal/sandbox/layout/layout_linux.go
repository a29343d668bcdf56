// Package layout decides what a sandbox shows: which host paths, with what
// access, and which environment.
//
// It starts from nothing and adds the system folders, the toolchains on PATH,
// package caches, the workspace and what the contract names. Credentials in the
// usual settings of the system and of toolchains are replaced; one kept anywhere
// else in /etc or /opt is visible if the user can read it. An image takes the place
// of the system folders and the toolchains.
package layout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

var systemFolders = []struct{ path, why string }{
	{"/usr", "programs and libraries"},
	{"/bin", "the same, where it is not a link into /usr"},
	{"/sbin", "likewise"},
	{"/lib", "likewise"},
	{"/lib32", "likewise"},
	{"/lib64", "likewise"},
	{"/etc", "their settings and the trusted certificates"},
	{"/opt", "vendors' toolchains"},
	{"/nix/store", "every program, where Nix is used"},
	{"/gnu/store", "every program, where Guix is used"},
	{"/snap", "toolchains installed as snaps"},
	{"/var/lib/ca-certificates", "where SUSE's /etc/ssl leads"},
}

// A Guard is a path that no contract may reach.
type Guard struct{ Path, What string }

// Input is what a layout is made from.
type Input struct {
	Host      Host
	Contract  *contract.Contract
	Workspace string // with no links in it
	Guards    []Guard
	Image     *Image // nil: the host's system
	// Made is the guarded folder in which Cordon made the workspace, if it did.
	Made string
	// Placeholders gives what stands for each secret in this run, by its name.
	Placeholders map[string]string
	// Conceal replaces held secrets with their placeholders. It may be nil.
	Conceal func([]byte) []byte
	// StandIns gives the text of this run's login files, by a path that is
	// absolute or starts at the home folder.
	StandIns map[string]string
	// MergeText joins two versions of a text by lines. If it is nil, the host's version of a setting wins whole.
	MergeText func(base, ours, theirs []byte) ([]byte, error)
}

// A Layout is a root and an environment. The caller adds the workspace and the
// private home, which only a real run has.
type Layout struct {
	Root sandbox.Root
	// Image is nil for the host's system. Only Spec puts it among the mounts.
	Image *Image
	// Gaps are what the run lacks of the user's tools and their settings.
	Gaps []Gap
	Home string // with no links in it
	Env  []string
	// Withheld lists the system's and toolchains' files, and as $NAME the variables, whose credentials are replaced.
	Withheld []string
	// Alone is set before AddHome if no other run is using that home. HomeNews is what AddHome has to tell the user.
	Alone    bool
	HomeNews []string

	in        Input
	reasons   map[string]string // by mount target
	caches    []cache
	toolFiles []toolFile
	toolEnv   map[string]string // variables by which tools find what is shown; the contract's come first
}

// New lays out what a contract shows on this host.
func New(in Input) (*Layout, error) {
	l := &Layout{in: in, Image: in.Image, reasons: map[string]string{}, toolEnv: map[string]string{}}
	l.in.Guards = nil
	for _, guard := range in.Guards {
		guard.Path, _ = Follow(guard.Path)
		l.in.Guards = append(l.in.Guards, guard)
	}
	l.Home, l.Root.Links = Follow(in.Host.Home)
	if err := l.checkWorkspace(); err != nil {
		return nil, err
	}
	if l.Image == nil {
		for _, folder := range systemFolders {
			l.show(folder.path, "a system folder", false)
		}
	}
	if err := l.addGrants(); err != nil {
		return nil, err
	}
	if l.Image == nil {
		l.addToolchains()
		l.addVirtualEnvs()
	}
	l.addTerminal()
	l.findCaches()
	l.addMasks()
	l.withholdInSystem()
	l.Root.Files = append(l.Root.Files, l.etcFiles()...)
	l.Env = l.environment()
	prepareNesting(l)
	return l, nil
}

// Add puts a mount in the layout.
func (l *Layout) Add(m sandbox.Mount, why string) {
	l.Root.Mounts = append(l.Root.Mounts, m)
	l.reasons[m.Target] = why
}

// AddWorkspace shows m at target, the workspace or a git folder that it has elsewhere.
func (l *Layout) AddWorkspace(target string, m sandbox.Mount) error {
	if why := l.forbidden(target); why != "" {
		return &Error{Msg: fmt.Sprintf("%s, which git needs, %s", target, why)}
	}
	m.Target, m.Owned = target, true
	l.Add(m, "the workspace")
	return nil
}

// ShowReadOnly adds a folder that the workspace cannot do without, if it is safe to.
func (l *Layout) ShowReadOnly(path, why string) {
	if real, ok := l.show(path, why, true); ok {
		l.mountAt(real).Owned = true
	}
}

// show adds a read-only mount for a path that nobody named, so whatever is
// wrong with it only leaves it out. It reports whether it added one.
func (l *Layout) show(path, why string, careful bool) (real string, added bool) {
	real, links := Follow(path)
	if _, err := os.Lstat(real); err != nil || l.throughWritable(real, links) {
		return real, false
	}
	if careful && l.forbidden(real) != "" {
		return real, false
	}
	l.addLinks(links)
	if l.covering(real) != nil {
		return real, false
	}
	l.Add(sandbox.Mount{Source: real, Target: real, Optional: careful}, why)
	return real, true
}

// throughWritable reports whether a workload could have chosen where a path leads.
func (l *Layout) throughWritable(real string, links []sandbox.Link) bool {
	return l.writable(real) || slices.ContainsFunc(links, func(link sandbox.Link) bool { return l.writable(link.Path) })
}

func (l *Layout) writable(path string) bool {
	m := l.covering(path)
	return Within(path, l.in.Workspace) || m != nil && m.Access != sandbox.ReadOnly
}

func (l *Layout) addLinks(links []sandbox.Link) {
	for _, link := range links {
		if l.covering(link.Path) == nil && !Within(link.Path, l.in.Workspace) && !slices.Contains(l.Root.Links, link) {
			l.Root.Links = append(l.Root.Links, link)
		}
	}
}

// covering is showing, but counts an image as the mount of the system's folders, so that nothing of the host's is added there unasked.
func (l *Layout) covering(path string) *sandbox.Mount {
	found := l.showing(path)
	if found == nil && l.Image != nil && InSystem(path) {
		return &sandbox.Mount{Source: l.Image.Dir, Target: "/"}
	}
	return found
}

// showing returns the innermost mount that shows a host path. Parts count as the copy that they lie in.
func (l *Layout) showing(path string) (found *sandbox.Mount) {
	for i := range l.Root.Mounts {
		m := &l.Root.Mounts[i]
		behindHome := Within(path, l.Home) && !Within(m.Target, l.Home)
		if Within(path, m.Target) && !m.Private && len(m.Parts) == 0 && !behindHome && !omits(m, path) && (found == nil || len(m.Target) >= len(found.Target)) {
			found = m
		}
	}
	return found
}

// omits reports whether a path below a mount's target lies in an entry that the mount leaves out.
func omits(m *sandbox.Mount, path string) bool {
	rest := strings.TrimPrefix(path[len(m.Target):], "/")
	return slices.ContainsFunc(m.Omit, func(omitted string) bool { return Within(rest, omitted) })
}

func (l *Layout) mountAt(target string) *sandbox.Mount {
	if m := l.covering(target); m != nil && m.Target == target {
		return m
	}
	return nil
}

// forbidden says what a path would expose that no sandbox may see.
func (l *Layout) forbidden(path string) string {
	for _, guard := range l.in.Guards {
		if Within(guard.Path, path) {
			return "contains " + guard.What
		} else if Within(path, guard.Path) && (guard.Path != l.in.Made || !Within(path, l.in.Workspace)) {
			return "lies in " + guard.What
		}
	}
	switch {
	case path == l.Home:
		return "is the home folder"
	case Within(l.Home, path):
		return "contains the home folder"
	case slices.Contains([]string{"/tmp", "/var", "/var/tmp", "/run", "/dev", "/dev/shm", "/dev/pts"}, path),
		Within(path, "/proc"), Within(path, "/sys"), Within(path, filepath.Dir(sandbox.NoticesPath)),
		Within(path, "/dev") && !Within(path, "/dev/shm"):
		return "is a place of which each sandbox has its own"
	}
	return ""
}

func (l *Layout) checkWorkspace() error {
	workspace := l.in.Workspace
	why := l.forbidden(workspace)
	if workspace == l.Home { // more to the point than the state folder in it
		why = "is the home folder"
	}
	for _, folder := range systemFolders {
		if real, _ := Follow(folder.path); why == "" && Within(real, workspace) {
			why = "is a system folder"
		}
	}
	if why != "" {
		return &Error{Msg: fmt.Sprintf("%s cannot be a workspace: it %s", workspace, why),
			Hint: "run Cordon in a project's folder, or name one with --workspace"}
	}
	return nil
}

// An Error says why a path cannot be shown, and what to do.
type Error struct{ Msg, Hint string }

func (e *Error) Error() string { return e.Msg }

// Spec is the sandbox that shows the layout, under a contract's commands, limits and waivers.
func (l *Layout) Spec(c *contract.Contract) sandbox.Spec {
	root := l.Root
	if l.Image != nil {
		root = l.Image.under(root)
	}
	return sandbox.Spec{Root: root, AsRoot: c.User == contract.Root, Commands: c.Commands, Nested: c.Nested, Path: l.Get("PATH"), Limits: Limits(c.Limits), Waive: sandbox.Waivers{
		Landlock: c.Waives(contract.WaiveLandlock), Seccomp: c.Waives(contract.WaiveSeccomp),
		UnixSockets: c.Waives(contract.WaiveUnixSockets), Processes: c.Waives(contract.WaiveProcesses), Covers: c.Waives(contract.WaiveCovers),
	}}
}

// Limits are a contract's limits as a back end takes them.
func Limits(stated contract.Limits) sandbox.Limits {
	l := sandbox.Limits{Time: stated.Time, CPU: int(stated.CPU)}
	l.Memory, l.NoDefault.Memory = limit(stated.Memory, stated.KeepDefault.Memory)
	l.Disk, l.NoDefault.Disk = limit(stated.Disk, stated.KeepDefault.Disk)
	l.Processes, l.NoDefault.Processes = limit(stated.Processes, stated.KeepDefault.Processes)
	return l
}

func limit[T int | int64](stated T, keepDefault bool) (bound T, noDefault bool) {
	if stated != contract.Unlimited {
		bound = stated
	}
	return bound, stated != 0 && !keepDefault
}
