package freezer

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// EndSession kills the processes of a session and their descendants, but for the caller. It stops them
// first, so that none forks or loses its parent unseen. A daemon, which has left both, stays.
func EndSession(session int) { EndSessionIn(Namespace{}, session) }

// EndSessionIn is EndSession for the processes of a Scope.
func EndSessionIn(scope Scope, session int) {
	const rounds = 100 // something else may keep continuing them
	doomed := map[int]bool{}
	for round, before := 0, -1; round < rounds && len(doomed) > before; round++ {
		before = len(doomed)
		for _, pid := range scope.List() {
			if doomed[pid] || pid == os.Getpid() {
				continue
			}
			if s := ReadStatus(pid); s.session == session || doomed[s.parent] {
				doomed[pid] = true
				_ = unix.Kill(pid, unix.SIGSTOP)
			}
		}
	}
	for pid := range doomed {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// A Status is what /proc/PID/stat says of a thread.
type Status struct {
	parent, session int
	Executed        bool // a program, since it was forked
}

// ReadStatus gives the zero status for a thread that has gone.
func ReadStatus(pid int) Status {
	const parent, session, flags = 1, 3, 6 // counted from the state
	const forkedOnly = 0x40                // PF_FORKNOEXEC
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) <= flags {
		return Status{}
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(fields[i], 10, 64)
		return n
	}
	return Status{int(number(parent)), int(number(session)), number(flags)&forkedOnly == 0}
}
