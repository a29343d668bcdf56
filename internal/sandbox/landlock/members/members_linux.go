// Package members tells a sandbox's processes from the host's, where they share a PID namespace.
//
// Each carries a mark that it inherits and cannot change: a random hard RLIMIT_LOCKS, which the kernel has not
// enforced since Linux 2.4 and which the filter keeps fixed. So a process is known whoever has become its parent.
package members

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/freezer"
)

// Resource is the limit that holds the mark.
const Resource = unix.RLIMIT_LOCKS

// A Set is the processes that have one mark.
type Set struct {
	Mark uint64
	Init int // has the mark too, to hand it on, but is no member; zero once it has gone
}

// Has takes the number of a process or of a thread.
func (s Set) Has(id int) bool {
	var limit unix.Rlimit
	return id > 0 && unix.Prlimit(id, Resource, nil, &limit) == nil && limit.Max == s.Mark && (s.Init == 0 || unix.Tgkill(s.Init, id, 0) != nil)
}

// List returns the processes, those that have ended and are not yet reaped too.
func (s Set) List() (pids []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	newest, _ := strconv.Atoi(freezer.NewestPID())
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != newest && s.Has(pid) {
			pids = append(pids, pid)
		}
	}
	if s.Has(newest) && unix.Tgkill(newest, newest, 0) == nil { // a chain of short-lived processes outruns the listing
		pids = append(pids, newest)
	}
	return pids
}

// Open returns a pidfd of a member. Its number cannot pass to another process between the check and the use.
func (s Set) Open(pid, flags int) (int, error) {
	fd, err := unix.PidfdOpen(pid, flags)
	if err != nil {
		return -1, err
	}
	if !s.Has(pid) || unix.PidfdSendSignal(fd, 0, nil, 0) != nil {
		_ = unix.Close(fd)
		return -1, unix.ESRCH
	}
	return fd, nil
}

// Signal signals one member. info may be nil.
func (s Set) Signal(pid int, signal unix.Signal, info *unix.Siginfo) error {
	fd, err := s.Open(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.PidfdSendSignal(fd, signal, info, 0)
}

// SignalAll goes by process groups, which no fork escapes. A group lies within a session, and the sandbox's sessions have members only.
func (s Set) SignalAll(signal unix.Signal) {
	done := map[int]bool{}
	for _, pid := range s.List() {
		group, err := unix.Getpgid(pid)
		switch {
		case err != nil || done[group]:
		case group <= 1 || group == s.Init || !s.Has(pid):
			_ = s.Signal(pid, signal, nil)
		default:
			done[group] = true
			_ = unix.Kill(-group, signal)
		}
	}
}

// KillAll is for whoever is not the members' parent. It reports whether none is left within two seconds.
func (s Set) KillAll() bool {
	for quiet, end := 0, time.Now().Add(2*time.Second); quiet < 3; time.Sleep(time.Millisecond) {
		s.SignalAll(unix.SIGKILL)
		quiet++
		if s.anyRuns() {
			quiet = 0
		}
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func (s Set) anyRuns() bool {
	for _, pid := range s.List() {
		fd, err := s.Open(pid, 0)
		if err != nil {
			continue
		}
		ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		_ = unix.Close(fd)
		if ended != 1 {
			return true
		}
	}
	return false
}
