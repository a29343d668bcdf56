// Package spawn starts a sandbox's init in new namespaces.
//
// It imports next to nothing, so that it can be used before the rest of the program has been initialised.
package spawn

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// InitName is the argument zero that makes the binary act as init.
const InitName = "cordon-init"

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
	unix.CAP_SETFCAP, // mapping user 0 for a container runtime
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

// An Init is the first process of a sandbox.
type Init struct {
	AsRoot  bool
	Spawned chan struct{} // closed once the fields below, or Err, are set
	Reaped  chan struct{} // closed once a process that started has ended

	Err     error
	PID     int
	Control int      // the socket on which it is told what to build
	Stderr  *os.File // for the day it crashes
	HostID  int      // who the workload is on the host, when root starts it

	reaping sync.Mutex // guards ended. Until that is set, no other process can have the PID.
	ended   bool
}

// Kill ends an init that has been spawned, and does not wait.
func (s *Init) Kill() {
	s.reaping.Lock()
	defer s.reaping.Unlock()
	if !s.ended && s.Err == nil {
		_ = unix.Kill(s.PID, unix.SIGKILL)
	}
}

// Start returns at once.
func Start() *Init { return start(false) }

// StartAsRoot is Start for a sandbox in which the caller is user 0.
func StartAsRoot() *Init { return start(true) }

func start(asRoot bool) *Init {
	s := &Init{Spawned: make(chan struct{}), Reaped: make(chan struct{}), AsRoot: asRoot}
	dumping.Lock() // spawn unlocks it
	go s.spawn()
	return s
}

// spawn starts init and then waits for it. It keeps its thread all the while,
// because the kernel ties the signal for a parent's death to the thread.
func (s *Init) spawn() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s.Err = whileDumpable(s.startInit)
	dumping.Unlock()
	close(s.Spawned)
	if s.Err != nil {
		return
	}
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, s.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	s.reaping.Lock()
	s.ended = true
	s.reaping.Unlock()
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(s.PID, nil, 0, nil)
	}
	close(s.Reaped)
}

func (s *Init) startInit() error {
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
	s.Control = pair[0]
	var stderr *os.File
	if s.Stderr, stderr, err = os.Pipe(); err != nil {
		_ = unix.Close(s.Control)
		return err
	}
	defer stderr.Close()
	// Not os.StartProcess, which first forks once more to try out pidfds.
	s.PID, err = syscall.ForkExec("/proc/self/exe", []string{InitName}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=2"},
		Files: []uintptr{stderr.Fd(), stderr.Fd(), stderr.Fd(), theirs.Fd()},
		Sys:   s.attributes(),
	})
	if err != nil {
		_, _ = unix.Close(s.Control), s.Stderr.Close()
		return fmt.Errorf("make the namespaces: %w", err)
	}
	return nil
}

// attributes keep the caller's user and group inside, so that owners match what
// git's index and other tools have recorded.
func (s *Init) attributes() *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	hostUID, hostGID := uid, gid
	if uid == 0 {
		s.HostID = unprivilegedID()
		if s.HostID != 0 {
			hostUID, hostGID = s.HostID, s.HostID
		}
	}
	if s.AsRoot {
		uid, gid = 0, 0
	}
	return &syscall.SysProcAttr{
		Cloneflags:                 namespaces,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: uid, HostID: hostUID, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: gid, HostID: hostGID, Size: 1}},
		GidMappingsEnableSetgroups: s.HostID != 0,
		AmbientCaps:                initCapabilities,
		Setsid:                     true,
		Pdeathsig:                  unix.SIGKILL,
	}
}

// unprivilegedID returns a user and group that own nothing, or zero if this
// user namespace has none to offer.
func unprivilegedID() int {
	const unassigned, nobody = 2_000_000_000, 65534
	for _, id := range []int{unassigned, nobody} {
		if _, user := OuterID("uid_map", id); user {
			if _, group := OuterID("gid_map", id); group {
				return id
			}
		}
	}
	return 0
}

// OuterID returns what an id of this user namespace is in the one above.
func OuterID(file string, id int) (outer int, mapped bool) {
	table, _ := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(table)) {
		var first, target, count int
		if _, err := fmt.Sscan(line, &first, &target, &count); err == nil && id >= first && id < first+count {
			return target + id - first, true
		}
	}
	return 0, false
}
