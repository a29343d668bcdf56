package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/homes"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/standin"
)

// What a bare sandbox has, whatever the host and its user are called.
const (
	BareUser      = "user"
	BareHome      = "/home/user"
	BareWorkspace = "/workspace"
	// NoWorkspace stands in its record where a run has the host's folder.
	NoWorkspace = "/no-workspace"
)

// A Disk is the folder in which a disposable sandbox keeps all that it writes, but for a staged workspace, from run to run.
type Disk struct {
	Dir string
	// Bare gives it no workspace of the host's, and a user and home with fixed names.
	Bare bool
	// Seed, if set, gives the placeholders that its files may hold.
	Seed standin.Key
	// Refill, if set, may replace what a new stage's copy of the workspace holds. base is as in Guest.Stage.
	Refill func(dir, base string) error
}

// folders returns where each of its folders lies, by the path at which it is shown.
func (d Disk) folders() map[string]string {
	all := map[string]string{"/tmp": filepath.Join(d.Dir, "tmp"), "/var/tmp": filepath.Join(d.Dir, "var-tmp")}
	if d.Bare {
		all[BareWorkspace] = filepath.Join(d.Dir, "workspace")
	}
	return all
}

// show completes a layout that has its home.
func (d Disk) show(l *layout.Layout, c *contract.Contract) error {
	if d.Bare {
		homes.Move(&l.Root, l.Env, l.Home, BareHome)
		l.Set("HOME", BareHome)
		if c.User != contract.Root {
			nameUser(l)
		}
	}
	for target, source := range d.folders() {
		if slices.ContainsFunc(l.Root.Mounts, func(m sandbox.Mount) bool { return m.Target == target }) {
			return fmt.Errorf("the contract shows the host's %s, where this sandbox has its own", target)
		} else if err := errors.Join(os.MkdirAll(source, 0o700), os.Chmod(source, 0o755)); err != nil { // an earlier workload owned it
			return err
		}
		l.Add(sandbox.Mount{Source: source, Target: target, Access: sandbox.Writable, Owned: true, Ours: true, Private: true}, "the sandbox's own")
	}
	return nil
}

// nameUser puts a line first in /etc/passwd, which is the one that a lookup by number finds.
func nameUser(l *layout.Layout) {
	l.Set("USER", BareUser)
	l.Set("LOGNAME", BareUser)
	line := fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/bash\n", BareUser, os.Getuid(), os.Getgid(), BareHome)
	for i, file := range l.Root.Files {
		if file.Path == "/etc/passwd" {
			l.Root.Files[i].Data = append(line, file.Data...)
			return
		}
	}
	others, _ := os.ReadFile("/etc/passwd")
	l.Root.Files = append(l.Root.Files, sandbox.File{Path: "/etc/passwd", Data: append(line, others...)})
}

// tellPlaces is for a back end that has no mounts.
func (d Disk) tellPlaces(l *layout.Layout) error {
	real, err := filepath.EvalSymlinks(d.Dir)
	if err != nil {
		return err
	}
	d.Dir = real
	all := d.folders()
	l.Set("TMPDIR", all["/tmp"])
	if !d.Bare {
		return nil
	}
	all[BareHome] = filepath.Join(real, "home")
	text, err := json.Marshal(all)
	l.Set(guest.PlacesVariable, string(text))
	return err
}
