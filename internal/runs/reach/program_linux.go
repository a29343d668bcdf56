package reach

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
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
func Pin(s *statedir.Dir, command string, place statedir.Place, c *contract.Contract, hostOnly bool) (*Program, error) {
	search := os.Getenv("PATH")
	if c != nil && c.Env.Set["PATH"] != "" {
		search = c.Env.Set["PATH"]
	}
	if hostOnly {
		search = HostPath(s, search, place, c)
	}
	path, err := FindProgram(command, search, place.Dir)
	if err != nil {
		return nil, err
	}
	if hostOnly && runsCanChoose(s, path, place, c) {
		return nil, fmt.Errorf("%s lies where a run can write, so it cannot be trusted", path)
	}
	p := &Program{Path: path}
	p.Real, _ = layout.Follow(path)
	if p.scratch, err = s.NewScratch(); err == nil {
		err = p.copy()
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return p, nil
}

// FindProgram returns the executable that a shell in dir would find, with search as its PATH.
func FindProgram(command, search, dir string) (string, error) {
	candidates := []string{command}
	if !strings.Contains(command, "/") {
		candidates = nil
		for _, folder := range filepath.SplitList(search) {
			candidates = append(candidates, filepath.Join(folder, command))
		}
	}
	for _, path := range candidates {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not a program on this host", command)
}

// runsCanChoose reports whether a workload could decide what is found at path.
func runsCanChoose(s *statedir.Dir, path string, place statedir.Place, c *contract.Contract) bool {
	writable := []string{place.Workspace, s.Home}
	if c != nil {
		writable = append(writable, c.Files.Write...)
	}
	real, links := layout.Follow(path)
	return slices.ContainsFunc(writable, func(dir string) bool {
		if dir == "" {
			return false
		}
		dir, _ = layout.Follow(dir)
		return layout.Within(real, dir) || slices.ContainsFunc(links, func(link sandbox.Link) bool { return layout.Within(link.Path, dir) })
	})
}

// HostPath leaves out of a PATH whatever a workload could fill.
func HostPath(s *statedir.Dir, search string, place statedir.Place, c *contract.Contract) string {
	return strings.Join(slices.DeleteFunc(filepath.SplitList(search), func(dir string) bool {
		return !filepath.IsAbs(dir) || runsCanChoose(s, dir, place, c)
	}), ":")
}

func (p *Program) copy() error {
	in, err := os.Open(p.Real)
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

func (p *Program) PathInside() string {
	if p == nil {
		return ""
	}
	return p.Real
}

func (p *Program) Show(l *layout.Layout) {
	if p != nil {
		l.Add(sandbox.Mount{Source: p.scratch.Join("program"), Target: p.Real}, "a pinned program")
	}
}
