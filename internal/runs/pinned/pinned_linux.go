// Package pinned finds a program on the host and copies it, so that a sandbox runs the very bytes that were hashed.
//
// It pins the executable alone, and not its interpreter or libraries, which it assumes that no run can write.
package pinned

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

// A Program is a copy of an executable, made while it was hashed. A sandbox
// shows the copy at the original's path, so the bytes hashed are the bytes run.
type Program struct {
	Path, Real, Digest string
	scratch            *statedir.Scratch
}

// Pin finds a command and copies it. With hostOnly, it is never one that a run could have written.
// If c has an image, a name or a path in the system's folders is found there.
func Pin(s *statedir.Dir, command string, place statedir.Place, c *contract.Contract, hostOnly bool) (*Program, error) {
	if c != nil && c.Image.Name != "" && (!strings.Contains(command, "/") || layout.InSystem(command)) {
		return pinInImage(s, command, place, c)
	}
	search := os.Getenv("PATH")
	if c != nil && c.Env.Set["PATH"] != "" {
		search = c.Env.Set["PATH"]
	}
	if hostOnly {
		search = reach.HostPath(s, search, place, c)
	}
	path, err := reach.FindProgram(command, search, place.Dir)
	if err != nil {
		return nil, err
	}
	if hostOnly && reach.RunsCanChoose(s, path, place, c) {
		return nil, fmt.Errorf("%s lies where a run can write, so it cannot be trusted", path)
	}
	p := &Program{Path: path}
	p.Real, _ = layout.Follow(path)
	return p.copyFrom(s, p.Real)
}

// pinInImage finds a command in the contract's image, as it was pulled.
func pinInImage(s *statedir.Dir, command string, place statedir.Place, c *contract.Contract) (*Program, error) {
	inUse, err := reach.OpenImage(s, c, place, nil)
	if err != nil {
		return nil, err
	}
	defer inUse.Close()
	image := reach.ImageOf(s, c)
	p := &Program{Path: image.Program(command, cmp.Or(c.Env.Set["PATH"], image.Path()))}
	if p.Path == "" {
		return nil, fmt.Errorf("%s is not a program in the image; what runs have installed there does not count", command)
	}
	p.Real, _ = image.Find(p.Path)
	return p.copyFrom(s, image.Dir+p.Real)
}

func (p *Program) copyFrom(s *statedir.Dir, source string) (_ *Program, err error) {
	if p.scratch, err = s.NewScratch(); err == nil {
		err = p.copy(source)
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("read %s: %w", p.Path, err)
	}
	return p, nil
}

func (p *Program) copy(source string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	// A fork in between would inherit the descriptor, and the copy could not be executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	out, err := os.OpenFile(p.scratch.Join("program"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(out, sum), in)
	p.Digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return errors.Join(err, out.Chmod(0o555), out.Close())
}

// Close removes the copy.
func (p *Program) Close() {
	if p != nil {
		p.scratch.Remove()
	}
}

// PathInside returns where a sandbox shows it, or "" for nil.
func (p *Program) PathInside() string {
	if p == nil {
		return ""
	}
	return p.Real
}

// Show mounts the copy at that path.
func (p *Program) Show(l *layout.Layout) {
	if p != nil {
		l.Add(sandbox.Mount{Source: p.scratch.Join("program"), Target: p.Real}, "a pinned program")
	}
}
