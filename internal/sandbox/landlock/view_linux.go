package landlock

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
)

// A view is a Root as it can be had without mounts.
type view struct {
	root      sandbox.Root      // has no Layered mount, and no link in any Source
	made      map[string]string // the files that no mount has a place for, and where they are
	uncovered string            // the first path that should be covered and cannot be
	notes     []string
}

func (v *view) arrange(p sandbox.Spec, dir places.Dir) error {
	v.root, v.made = p.Root, map[string]string{}
	v.root.Files = append(slices.Clone(p.Root.Files), sandbox.File{Path: sandbox.NoticesPath, Create: true})
	v.root.Mounts = nil
	for _, target := range []string{"/tmp", "/var/tmp"} {
		v.root.Mounts = append(v.root.Mounts, sandbox.Mount{Source: dir.Temp(), Target: target, Access: sandbox.Writable, Ours: true})
	}
	var layered []sandbox.Mount
	for _, m := range p.Root.Mounts {
		var err error
		if m.Source != m.Target {
			m.Source, err = filepath.EvalSymlinks(m.Source)
		}
		switch {
		case err != nil && !m.Optional:
			return fmt.Errorf("show %s: %w", m.Target, err)
		case err != nil:
		case m.Access == sandbox.Layered && !m.Optional:
			return &sandbox.Failure{Step: sandbox.StepOverlay, Text: "isolation: landlock cannot mount, and the stage has large folders that were not copied; apply it, or fork it with --from"}
		case m.Access == sandbox.Layered:
			layered = append(layered, m)
		default:
			v.root.Mounts = append(v.root.Mounts, m)
		}
	}
	for _, m := range layered {
		if err := v.fillCache(m); err != nil {
			v.notes = append(v.notes, fmt.Sprintf("left out %s: %v", m.Target, err))
		}
	}
	v.uncovered = v.findUncovered()
	if v.uncovered != "" && !p.Waive.Covers {
		return fmt.Errorf("isolation: landlock cannot hide or protect %s, as the run writes straight to a folder that has it; "+
			"stage the workspace and keep such paths out of files.write, or to run with them open, add covers under waive", v.uncovered)
	}
	v.linkIntoHome()
	v.noteNested()
	v.leadGitToItsCopy()
	return v.writeFiles(dir)
}

// findUncovered looks for an exception to a folder that may be written. Landlock has none.
func (v *view) findUncovered() string {
	mounts := v.root.Mounts
	direct := func(m *sandbox.Mount) bool { return m != nil && m.Access == sandbox.Writable && !m.Ours }
	for _, mask := range v.root.Masks {
		path := filepath.Join(mask.Base, mask.Glob)
		if mask.Readable && matchesNothing(mask) { // only what is there at the start is protected
			continue
		}
		if direct(places.Covering(mounts, mask.Base)) || slices.ContainsFunc(mounts, func(m sandbox.Mount) bool {
			return direct(&m) && places.Within(m.Target, mask.Base) && places.MayMatch(mask, m.Target)
		}) {
			return path
		}
	}
	for _, file := range v.root.Files {
		if direct(places.Covering(mounts, file.Path)) {
			return file.Path
		}
	}
	for _, m := range mounts {
		inside := direct(places.Covering(mounts, filepath.Dir(m.Target)))
		if info, err := os.Stat(m.Source); inside && !direct(&m) && err == nil && info.IsDir() {
			return m.Target
		}
	}
	return ""
}

func matchesNothing(mask sandbox.Mask) bool {
	matches, err := doublestar.Glob(os.DirFS(mask.Base), strings.TrimSuffix(mask.Glob, "/"), doublestar.WithNoFollow())
	return err == nil && len(matches) == 0
}

// linkIntoHome makes what is shown below the home's path appear in the private home too, where tools look for it.
func (v *view) linkIntoHome() {
	i := slices.IndexFunc(v.root.Mounts, func(m sandbox.Mount) bool { return m.Private })
	if i < 0 {
		return
	}
	home := &v.root.Mounts[i]
	root, err := os.OpenRoot(home.Source)
	if err != nil {
		return
	}
	defer root.Close()
	links := slices.Clone(v.root.Links)
	for _, m := range v.root.Mounts {
		if !m.Ours { // those differ between runs that share the home
			links = append(links, sandbox.Link{Path: m.Target, Target: m.Source})
		}
	}
	for _, link := range links {
		name, inHome := strings.CutPrefix(link.Path, home.Target+"/")
		if !inHome || places.Covering(v.root.Mounts, filepath.Dir(link.Path)) != home {
			continue
		} else if old, _ := root.Readlink(name); old == link.Target {
			continue
		}
		if info, err := root.Lstat(name); err == nil && (!info.Mode().IsRegular() || info.Size() == 0) {
			_ = root.Remove(name) // an old link, or an empty mount point
		}
		if err := errors.Join(root.MkdirAll(filepath.Dir(name), 0o755), root.Symlink(link.Target, name)); err != nil {
			v.notes = append(v.notes, fmt.Sprintf("~/%s is only at %s, as the private home has something of that name", name, link.Target))
		}
	}
}

func (v *view) noteNested() {
	for _, m := range v.root.Mounts {
		if outer := places.Covering(v.root.Mounts, filepath.Dir(m.Target)); outer != nil && outer.Staged && m.Access == sandbox.Writable && !m.Ours {
			v.notes = append(v.notes, m.Target+" is written directly only by that full path; by a path from the workspace's copy, writes are staged")
		}
	}
}

// leadGitToItsCopy serves a linked worktree, whose .git names a folder of the host. Git reads as many bytes as the real file has.
func (v *view) leadGitToItsCopy() {
	for _, m := range v.root.Mounts {
		path := m.Source + "/.git"
		if info, err := os.Lstat(path); !m.Ours || m.Private || err != nil || !info.Mode().IsRegular() || info.Size() > 4096 {
			continue
		}
		text, _ := os.ReadFile(path)
		named, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: ")
		if !filepath.IsAbs(named) {
			named = filepath.Join(m.Target, named)
		}
		relative, err := filepath.Rel(m.Source, places.Locate(v.root.Mounts, named))
		if line := []byte("gitdir: " + relative); ok && err == nil && len(line) <= len(text) {
			v.root.Files = append(v.root.Files, sandbox.File{Path: m.Target + "/.git", Data: append(line, bytes.Repeat([]byte("\n"), len(text)-len(line))...)})
		} else if ok {
			v.notes = append(v.notes, "git will not find its folder, "+named+", which is at another path inside")
		}
	}
}

func (v *view) writeFiles(dir places.Dir) error {
	for _, file := range v.root.Files {
		path, mode := dir.File(file.Path), os.FileMode(0o600)
		if file.Executable {
			mode = 0o700
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, file.Data, mode)); err != nil {
			return fmt.Errorf("replace %s: %w", file.Path, err)
		}
		if m := places.Covering(v.root.Mounts, file.Path); file.Create && (m == nil || !m.Private) {
			v.made[file.Path] = path
		}
	}
	return nil
}

// path returns where the workload finds what a word names. Most words name nothing, and stay.
func (v *view) path(word string) string {
	if !filepath.IsAbs(word) || strings.Contains(word, "\n") {
		return word
	} else if made := v.made[word]; made != "" {
		return made
	}
	real := word
	for _, link := range v.root.Links {
		if !places.Within(real, link.Path) {
			continue
		} else if filepath.IsAbs(link.Target) {
			real = link.Target + real[len(link.Path):]
		} else {
			real = filepath.Join(filepath.Dir(link.Path), link.Target) + real[len(link.Path):]
		}
	}
	if found := places.Locate(v.root.Mounts, real); found != real {
		return found
	}
	return word
}

func (v *view) words(words []string) []string {
	words = slices.Clone(words)
	for i, word := range words {
		words[i] = v.path(word)
	}
	return words
}

func (v *view) list(paths string) string {
	return strings.Join(v.words(strings.Split(paths, ":")), ":")
}

// command changes each argument, and each part of a variable, that is the path of something that has moved.
func (v *view) command(c sandbox.Command, dir places.Dir) sandbox.Command {
	var env []string
	if v.path(c.Dir) != c.Dir {
		env = append(env, sandbox.OutsideDir+"="+c.Dir)
	}
	c.Path, c.Dir, c.Argv = v.path(c.Path), v.path(c.Dir), slices.Clone(c.Argv)
	for i, word := range c.Argv {
		if moved := v.path(word); !places.Within(moved, dir.Temp()) { // that is empty at the start, so such a word is text
			c.Argv[i] = moved
		}
	}
	for _, name := range []string{"TMPDIR", "TMUX_TMPDIR", "CLAUDE_CODE_TMPDIR"} { // the last two programs have /tmp written into them
		if !slices.ContainsFunc(c.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }) {
			env = append(env, name+"="+dir.Temp())
		}
	}
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		env = append(env, name+"="+v.list(value))
	}
	c.Env = env
	return c
}
