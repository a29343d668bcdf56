package sandbox

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// initCapabilities hold in the sandbox's user namespace only.
var initCapabilities = []uintptr{
	unix.CAP_SYS_ADMIN,        // mounts
	unix.CAP_NET_ADMIN,        // routes and rules
	unix.CAP_NET_RAW,          // sockets that answer for any address
	unix.CAP_NET_BIND_SERVICE, // port 53
	unix.CAP_SETPCAP,          // dropping the others for good
	unix.CAP_SETUID,           // leaving the host's root
	unix.CAP_SETGID,
	unix.CAP_SYS_PTRACE,   // reading the path of a rename
	unix.CAP_DAC_OVERRIDE, // an overlay copies files up with its maker's rights
	unix.CAP_FOWNER,
	unix.CAP_CHOWN,
	unix.CAP_FSETID,
}

// dumping is held from Start until init exists, and guards undumpable.
var (
	dumping    sync.Mutex
	undumpable bool
)

// Undumpable keeps this process's memory out of core dumps, and from the
// user's other processes. It waits for any sandbox that is being started.
func Undumpable() error {
	dumping.Lock()
	defer dumping.Unlock()
	undumpable = true
	return setDumpable(0)
}

func setDumpable(to uintptr) error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, to, 0, 0, 0))
}

// whileDumpable lifts Undumpable for a moment. A child inherits it, and its
// uid_map would then belong to root.
func whileDumpable(f func() error) error {
	if !undumpable {
		return f()
	}
	if err := setDumpable(1); err != nil {
		return err
	}
	return errors.Join(f(), setDumpable(0))
}

// spawn starts init and then waits for it. It keeps its thread all the while,
// because the kernel ties the signal for a parent's death to the thread.
func (s *Sandbox) spawn() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s.err = whileDumpable(s.startInit)
	dumping.Unlock()
	if s.err != nil {
		s.err = diagnose(s.err)
		close(s.spawned)
		return
	}
	close(s.spawned)
	go s.listen()
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(s.pid, nil, 0, nil)
	}
	close(s.reaped)
}

func (s *Sandbox) startInit() error {
	// The caller's descriptors are not ours to pass on.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close the caller's descriptors (Linux 5.12 or later is needed): %w", err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(pair[1]), "control socket")
	defer theirs.Close()
	if s.conn, err = wire.NewConn[wire.Request, wire.Reply](pair[0]); err != nil {
		return err
	}
	var stderr *os.File
	if s.stderr, stderr, err = os.Pipe(); err != nil {
		_ = s.conn.Close()
		return err
	}
	defer stderr.Close()
	// Not os.StartProcess, which first forks once more to try out pidfds.
	attributes := s.attributes()
	attributes.PidFD = &s.pidfd
	s.pid, err = syscall.ForkExec("/proc/self/exe", []string{wire.InitName}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=2"},
		Files: []uintptr{stderr.Fd(), stderr.Fd(), stderr.Fd(), theirs.Fd()},
		Sys:   attributes,
	})
	if err != nil {
		_, _ = s.conn.Close(), s.stderr.Close()
		return fmt.Errorf("make the namespaces: %w", err)
	}
	return nil
}

// attributes keep the caller's user and group inside, so that owners match what
// git's index and other tools have recorded.
func (s *Sandbox) attributes() *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	hostUID, hostGID := uid, gid
	if uid == 0 {
		if s.hostID = unprivilegedID(); s.hostID != 0 {
			hostUID, hostGID = s.hostID, s.hostID
		}
	}
	return &syscall.SysProcAttr{
		Cloneflags:                 namespaces,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: uid, HostID: hostUID, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: gid, HostID: hostGID, Size: 1}},
		GidMappingsEnableSetgroups: s.hostID != 0,
		AmbientCaps:                initCapabilities,
		Setsid:                     true,
		Pdeathsig:                  unix.SIGKILL,
	}
}
