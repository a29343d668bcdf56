package warden

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
)

// Landlock cannot tell one process's folder in /proc, or one terminal, from another's, and cannot show one file in place
// of another. So it refuses all of those, and the warden opens the ones that the workload may have. This only ever
// adds to Landlock's rules: every other open goes on to the kernel, which judges the path as it then is.

type files struct {
	names     map[string]bool     // the last elements of the paths in standIns
	standIns  map[string]*standIn // by where the workload looks for each
	terminals sync.Map            // by name, O_PATH files, which stop working when the terminal closes
	shared    int                 // stands for /dev/shm
}

type standIn struct {
	content  string   // empty for a file that is hidden
	covers   identity // if the workload can replace that file, and then sees its own
	writable bool
}

func (f *files) add(path string, s *standIn) {
	if f.names == nil {
		f.names, f.standIns = map[string]bool{}, map[string]*standIn{}
	}
	f.names[filepath.Base(path)], f.standIns[path] = true, s
}

func (f *files) hide(path string) { f.add(path, &standIn{}) }

func (w *warden) openFiles() (err error) {
	f, mounts := &w.files, w.Setup.Root.Mounts
	for _, file := range w.Setup.Root.Files {
		path, s := places.Locate(mounts, file.Path), &standIn{content: w.dir.File(file.Path), writable: file.Writable && !w.Setup.Strict}
		var info unix.Stat_t
		if m := places.Covering(mounts, file.Path); m != nil && m.Ours && unix.Stat(path, &info) == nil {
			s.covers = identity{info.Dev, info.Ino}
		}
		if f.standIns[path] == nil {
			f.add(path, s)
		}
	}
	f.shared, err = unix.Open(w.dir.Shared(), unix.O_PATH|unix.O_CLOEXEC, 0)
	return err
}

// passedFlags are those of an open that mean the same for a file that the warden has chosen.
const passedFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_NONBLOCK | unix.O_TRUNC

func reopen(path string, flags int) (int, error) {
	return unix.Open(path, flags&passedFlags|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

func writes(flags int) bool { return flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0 }

func (w *warden) open(c caller, address uint64, flags int, mode uint32) (int, error) {
	path, err := c.text(address)
	if err != nil {
		return 0, keeper.ErrContinue
	}
	if number, rest, ok := ownDescriptor(path); ok && rest == "" {
		return w.openTerminalAgain(c, number, flags)
	}
	switch {
	case strings.HasPrefix(path, "/proc/"):
		return w.openInProc(c, filepath.Clean(path), flags)
	case strings.HasPrefix(path, "/dev/"):
		return w.openDevice(c, path, flags, mode)
	}
	if s := w.standInAt(c, path); s != nil {
		if s.content == "" || writes(flags) && !s.writable {
			return 0, unix.EACCES
		}
		fd, err := reopen(s.content, flags)
		return c.handOver(fd, err, flags)
	}
	return w.openMoved(c, path, flags)
}

func (w *warden) standInAt(c caller, path string) *standIn {
	if !w.files.names[path[strings.LastIndexByte(path, '/')+1:]] {
		return nil
	}
	s := w.files.standIns[path]
	if s != nil && s.covers == (identity{}) {
		return s
	}
	fd, err := c.find(unix.AT_FDCWD, path, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	s = w.files.standIns[realPath(fd)]
	if id, _ := identify(fd); s != nil && s.covers != (identity{}) && s.covers != id {
		return nil
	}
	return s
}

// openMoved reads a file of the private home or of the workspace's copy, for a program that has the path outside from a setting or from passwd.
func (w *warden) openMoved(c caller, path string, flags int) (int, error) {
	m := places.Covering(w.Setup.Root.Mounts, path)
	if m == nil || !m.Private && !m.Staged || writes(flags) || places.Within(path, m.Source) {
		return 0, keeper.ErrContinue
	}
	moved := m.Source + path[len(m.Target):]
	if s := w.standInAt(c, moved); s != nil {
		fd, err := reopen(s.content, flags)
		return c.handOver(fd, err, flags)
	}
	found, err := unix.Openat2(unix.AT_FDCWD, moved, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return 0, keeper.ErrContinue
	}
	defer unix.Close(found)
	if _, kind := identify(found); kind != unix.S_IFREG || !places.Within(realPath(found), m.Source) {
		return 0, keeper.ErrContinue
	}
	fd, err := reopen(fdPath(found), flags|unix.O_NONBLOCK) // a lease must not hold the warden up
	return c.handOver(fd, err, flags)
}

// machineFiles are the entries of /proc that say nothing of any process or socket.
var machineFiles = []string{"cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems", "vmstat", "cgroups", "swaps", "sys"}

// processSettings are those of a process's that may be written.
var processSettings = []string{"comm", "mem", "oom_score_adj", "coredump_filter", "clear_refs"}

func (w *warden) openInProc(c caller, path string, flags int) (int, error) {
	first, rest, _ := strings.Cut(strings.TrimPrefix(path, "/proc/"), "/")
	pid, _ := strconv.Atoi(first)
	switch {
	case slices.Contains(machineFiles, first) && !writes(flags):
		if info, err := os.Stat(path); err == nil && info.Mode()&unix.S_IROTH == 0 { // the warden may be root
			return 0, unix.EACCES
		}
		fd, err := reopen(path, flags)
		return c.handOver(fd, err, flags)
	case first == "mounts":
		return w.openOfProcess(c, c.thread(), first, flags)
	case first == "self":
		return w.openOfProcess(c, c.process(), rest, flags)
	case first == "thread-self":
		return w.openOfProcess(c, c.thread(), rest, flags)
	case pid <= 0:
		return 0, keeper.ErrContinue
	}
	return later(c, func(c caller) (value int, err error) {
		// A child that is being started still has the warden's memory.
		w.BetweenLaunches(func() { value, err = w.openOfProcess(c, pid, rest, flags) })
		return value, err
	})
}

func (w *warden) openOfProcess(c caller, pid int, name string, flags int) (int, error) {
	dir, err := unix.Open("/proc/"+strconv.Itoa(pid), unix.O_PATH|unix.O_CLOEXEC, 0) // before the check, as it stays that process's
	if err != nil {
		return 0, keeper.ErrContinue
	}
	defer unix.Close(dir)
	if !w.members.Has(pid) {
		return 0, unix.ENOENT
	} else if name == "" || slices.Contains(strings.Split(name, "/"), "net") || writes(flags) && !slices.Contains(processSettings, filepath.Base(name)) {
		return 0, keeper.ErrContinue
	}
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{
		Flags: uint64(flags&passedFlags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EXDEV) { // it leads to a file, which is Landlock's to judge
		return 0, keeper.ErrContinue
	}
	return c.handOver(fd, err, flags)
}

// isTerminal is true of the programs' end of a pseudo-terminal.
func isTerminal(fd int) bool {
	const firstMajor, lastMajor = 136, 143
	var info unix.Stat_t
	return unix.Fstat(fd, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFCHR && unix.Major(info.Rdev) >= firstMajor && unix.Major(info.Rdev) <= lastMajor
}

func (w *warden) openTerminalAgain(c caller, number, flags int) (int, error) {
	found, err := c.find(number, "", 0)
	if err != nil {
		return 0, keeper.ErrContinue
	}
	defer unix.Close(found)
	// Anyone can have an O_PATH descriptor of any terminal, so it must be one of the sandbox's own.
	if !isTerminal(found) {
		return 0, keeper.ErrContinue
	}
	return w.openTerminal(c, realPath(found), flags)
}

// NoteTerminal implements keeper.Workload.
func (w *warden) NoteTerminal(master int) {
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return
	}
	name := "/dev/pts/" + strconv.Itoa(int(number))
	if fd, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		if old, replaced := w.files.terminals.Swap(name, os.NewFile(uintptr(fd), name)); replaced {
			_ = old.(*os.File).Close()
		}
	}
}

func (w *warden) openTerminal(c caller, name string, flags int) (given int, err error) {
	known, ok := w.files.terminals.Load(name)
	if !ok {
		return 0, keeper.ErrContinue
	}
	raw, err := known.(*os.File).SyscallConn()
	fd := -1
	if err == nil && raw.Control(func(found uintptr) { fd, err = reopen(fdPath(int(found)), flags) }) != nil {
		err = unix.EIO
	}
	return c.handOver(fd, err, flags)
}

// sharedName returns the name of an entry of /dev/shm, as shm_open and sem_open make them.
func (w *warden) sharedName(path string) (string, bool) {
	name, ok := strings.CutPrefix(path, "/dev/shm/")
	granted := places.Covering(w.Setup.Root.Mounts, path) != nil
	return name, ok && !granted && !w.Setup.Strict && name != "." && name != ".." && !strings.Contains(name, "/")
}

func (w *warden) openDevice(c caller, path string, flags int, mode uint32) (int, error) {
	if name, ok := w.sharedName(path); ok { // the workload can put nothing but regular files there
		fd, err := unix.Openat(w.files.shared, name, flags&(passedFlags|unix.O_CREAT|unix.O_EXCL)|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, mode&0o777)
		return c.handOver(fd, err, flags)
	} else if path != "/dev/ptmx" && path != "/dev/pts/ptmx" {
		return w.openTerminal(c, path, flags)
	}
	master, err := reopen("/dev/ptmx", flags)
	if err == nil {
		w.NoteTerminal(master)
	}
	return c.handOver(master, err, flags)
}

// changeShared answers link and unlink in /dev/shm.
func (w *warden) changeShared(c caller) error {
	first, second := 0, 1
	if c.Call == unix.SYS_LINKAT || c.Call == unix.SYS_UNLINKAT {
		first, second = 1, 3
	}
	path, _ := c.text(c.Args[first])
	name, ok := w.sharedName(path)
	if !ok {
		return keeper.ErrContinue
	} else if c.Call == sysUnlink || c.Call == unix.SYS_UNLINKAT {
		return unix.Unlinkat(w.files.shared, name, 0)
	}
	path, _ = c.text(c.Args[second])
	if other, ok := w.sharedName(path); ok {
		return unix.Linkat(w.files.shared, name, w.files.shared, other, 0)
	}
	return unix.EXDEV
}
