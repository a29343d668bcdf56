package inner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/commands"
	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// terminal is where the guest has its own, if it has one.
const terminal = 0

// terminalFD is where a process inherits its terminal once more, for /dev/tty to lead to.
const terminalFD = 250

func (g *guest) launch(p *process, s *Start, pipes []int) error {
	if err := unix.Chdir(s.Dir); err != nil {
		return fmt.Errorf("enter %s: %w", s.Dir, err)
	}
	var searchPath string
	if i := slices.IndexFunc(s.Env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }); i >= 0 {
		searchPath = s.Env[i][len("PATH="):]
	}
	path, err := commands.LookPath(cmp.Or(s.Path, s.Argv[0]), searchPath)
	if err == nil && s.Check {
		err = unix.Access(path, unix.X_OK)
	}
	if err != nil {
		return execFailure(err)
	} else if s.Check {
		return nil
	}
	p.terminal = slices.Contains(s.Streams[:], sandbox.Terminal)
	if p.terminal && linkDevTTY() {
		g.linksTTY, g.traces = true, true
	}
	var c child
	g.planIdentity(&c)
	g.planJob(&c, p, s, pipes)
	if err := g.planConfinement(&c); err != nil {
		return err
	}
	err = g.spawn(p, c, path, s.Argv, s.Env)
	if errors.Is(err, unix.ENOEXEC) && !g.terms.Strict { // a script with no first line, which shells give to sh
		err = g.spawn(p, c, "/bin/sh", append([]string{"sh", path}, s.Argv[1:]...), s.Env)
	}
	return err
}

func execFailure(err error) error {
	failure := &sandbox.Failure{Step: wire.StepExec, Text: err.Error()}
	errors.As(err, &failure.Errno)
	return failure
}

// planIdentity gives back the user's own ids. runsc is user 0, so the user's files are user 0's to its kernel.
// The new user namespace also keeps the workload out of the guest's memory and descriptors.
func (g *guest) planIdentity(c *child) {
	const spare = terminalFD + 1
	c.add("keep the terminal", unix.SYS_DUP3, terminal, spare, unix.O_CLOEXEC)
	c.add("make a user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	for file, id := range map[string]int{"uid_map": g.terms.UID, "gid_map": g.terms.GID} {
		line := strconv.Itoa(id) + " 0 1\n"
		c.add("map the user", unix.SYS_CLOSE, 0) // so that the file gets this number
		c.add("map the user", unix.SYS_OPENAT, 0, c.text("/proc/self/"+file), unix.O_WRONLY)
		c.add("map the user", unix.SYS_WRITE, 0, c.text(line), uintptr(len(line)))
	}
	c.add("keep the terminal", unix.SYS_DUP3, spare, terminal)
	for capability := uintptr(0); g.terms.UID == 0 && capability <= unix.CAP_AUDIT_READ; capability++ {
		c.add("drop the capabilities", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability) // user 0 would keep them when it executes
	}
	for capability := uintptr(unix.CAP_AUDIT_READ + 1); g.terms.UID == 0 && capability <= unix.CAP_LAST_CAP; capability++ {
		c.add("", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability) // older releases lack these
	}
}

func (g *guest) planJob(c *child, p *process, s *Start, pipes []int) {
	if !s.Leads {
		c.add("start a session", unix.SYS_SETSID)
	} else {
		c.add("start a job", unix.SYS_SETPGID)
	}
	if p.terminal && s.Foreground {
		c.add("take the terminal", unix.SYS_IOCTL, terminal, unix.TIOCSPGRP, c.ownPID())
	}
	if p.terminal && g.linksTTY {
		c.add("keep the terminal", unix.SYS_DUP3, terminal, terminalFD)
	}
	for fd, stream := range s.Streams { // a Terminal is in its place already
		switch stream {
		case sandbox.Pipe:
			c.add("connect a stream", unix.SYS_DUP3, uintptr(pipes[0]), uintptr(fd))
			pipes = pipes[1:]
		case sandbox.SameAsStdout:
			c.add("connect a stream", unix.SYS_DUP3, 1, uintptr(fd))
		case sandbox.Null:
			c.add("connect a stream", unix.SYS_CLOSE, uintptr(fd))
			c.add("connect a stream", unix.SYS_OPENAT, 0, c.text("/dev/null"), unix.O_RDWR)
		}
	}
}

// linkDevTTY makes /dev/tty a link to terminalFD if this release of gVisor has no such device, and reports whether it has.
func linkDevTTY() bool {
	if fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Close(fd)
		return false
	}
	target := "/proc/self/fd/" + strconv.Itoa(terminalFD)
	if now, _ := os.Readlink("/dev/tty"); now != target {
		_ = os.Remove("/dev/tty")
		_ = os.Symlink(target, "/dev/tty")
	}
	return true
}

func (g *guest) planConfinement(c *child) error {
	if g.terms.FileSize > 0 {
		c.limit("limit the size of files", unix.RLIMIT_FSIZE, uint64(g.terms.FileSize))
	}
	if g.terms.Processes > 0 {
		if g.taskBound == 0 { // the guest's threads count against the same user
			g.taskBound = g.terms.Processes + len(freezer.NumbersIn("/proc/1/task"))
		}
		c.limit("limit the processes", unix.RLIMIT_NPROC, uint64(g.taskBound))
	}
	c.add("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	err := c.filter(filter.Program(filter.Options{AsRoot: g.terms.AsRoot}))
	if err == nil && g.traces {
		err = c.filter(filter.Tracing(g.terms.Commands != nil, g.linksTTY))
	}
	if err == nil && g.terms.Strict {
		err = c.filter(filter.Strict())
	}
	return err
}

func countTasks() int {
	proc, err := os.Open("/proc")
	if err != nil {
		return 0
	}
	defer proc.Close()
	return machine.CountTasks(proc)
}
