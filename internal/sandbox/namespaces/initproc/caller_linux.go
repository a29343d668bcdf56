package initproc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
)

// A caller is a thread of the workload that waits in a trapped call.
type caller struct {
	pid      int
	id       uint64 // of the notification
	listener int
	nested   bool // it may have a root of its own
	hosted   bool // it is a runtime, which acts for the workload in a copy of the mounts
}

// A callerPath is a path that has been copied out of a caller's memory.
type callerPath struct {
	dir  int32 // the caller's descriptor at which it starts, or AT_FDCWD
	text string
}

// waiting reports whether the call is still unanswered, and so whether pid is still the caller's.
func (c caller) waiting() bool { return keeper.Waiting(c.listener, c.id) }

func (c caller) proc(name string) string { return "/proc/" + strconv.Itoa(c.pid) + "/" + name }

// read copies a path. It reads in steps, because most are short and one may end on the last mapped page.
func (c caller) read(argument filter.PathArgument) (callerPath, error) {
	const step = 256 // divides every page size
	var text []byte
	for address := argument.Address; len(text) < unix.PathMax; {
		buffer := make([]byte, step-address%step)
		local := unix.Iovec{Base: &buffer[0]}
		local.SetLen(len(buffer))
		_, err := unix.ProcessVMReadv(c.pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
		if err != nil {
			return callerPath{}, err
		}
		piece, _, ended := bytes.Cut(buffer, []byte{0})
		text = append(text, piece...)
		if ended {
			return callerPath{argument.Dir, string(text)}, nil
		}
		address += uint64(len(buffer))
	}
	return callerPath{}, unix.ENAMETOOLONG
}

// split returns the folder in which the path's last element lies, and that element.
func (p callerPath) split() (parent callerPath, name string) {
	text := strings.TrimRight(p.text, "/")
	i := strings.LastIndexByte(text, '/') + 1
	return callerPath{p.dir, text[:i] + "."}, text[i:]
}

func (p callerPath) name() string {
	_, name := p.split()
	return name
}

// origin returns where a path starts, as init must name that, and the rest of the path.
func (c caller) origin(p callerPath) (start, rest string) {
	if !strings.HasPrefix(p.text, "/") {
		if p.dir == unix.AT_FDCWD {
			return c.proc("cwd"), p.text
		}
		return c.proc("fd/" + strconv.Itoa(int(p.dir))), p.text
	}
	for _, own := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/", c.proc("fd/")} {
		after, ok := strings.CutPrefix(p.text, own)
		number, rest, _ := strings.Cut(after, "/")
		if ok && number != "" && strings.Trim(number, "0123456789") == "" {
			return c.proc("fd/" + number), strings.TrimLeft(rest, "/")
		}
	}
	if rest, ok := strings.CutPrefix(p.text, "/proc/self/cwd/"); ok {
		return c.proc("cwd"), strings.TrimLeft(rest, "/")
	}
	if c.nested {
		return c.proc("root"), p.text
	}
	return "/", p.text
}

// peek describes what a path names, in one system call. It follows links that open
// would not, so its result serves only to decide that a call needs no help.
func (c caller) peek(p callerPath) (unix.Statx_t, error) {
	start, rest := c.origin(p)
	return statAt(unix.AT_FDCWD, start+"/"+rest)
}

// open returns an O_PATH descriptor for what a path names. An empty path names its start.
//
// Past the start it follows none of /proc's links to open files. The kernel lets
// any thread of init follow init's own, which lead out of the sandbox.
func (c caller) open(p callerPath, flags uint64) (int, error) {
	start, rest := c.origin(p)
	fd, err := unix.Open(start, unix.O_PATH|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return -1, unix.EBADF
	} else if err != nil {
		return -1, err
	}
	if !c.waiting() {
		_ = unix.Close(fd)
		return -1, unix.ESRCH
	}
	if rest == "" {
		return fd, nil
	}
	defer unix.Close(fd)
	how := unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if c.nested && strings.HasPrefix(rest, "/") {
		how.Resolve |= unix.RESOLVE_IN_ROOT
	}
	return unix.Openat2(fd, rest, &how)
}

// locate opens the folder in which a path's last element lies. The entry need not exist.
func (c caller) locate(p callerPath) (*entry, error) {
	parent, name := p.split()
	if name == "" || name == "." || name == ".." {
		return nil, unix.EINVAL
	}
	dir, err := c.open(parent, unix.O_DIRECTORY)
	if err == nil && c.hosted {
		dir, err = hosting.Translate(dir, c.proc("root"))
	}
	if err != nil {
		return nil, err
	}
	e, err := newEntry(dir, name)
	if err == nil {
		e.slash = strings.HasSuffix(p.text, "/")
	}
	return e, err
}

func (c caller) umask() (int, error) {
	status, err := os.ReadFile(c.proc("status"))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\nUmask:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	mask, err := strconv.ParseInt(digits, 8, 32)
	return int(mask), err
}
