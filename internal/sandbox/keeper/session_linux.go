package keeper

import (
	"bytes"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// endSession kills the processes of a session and their descendants. It stops them
// first, so that none forks or loses its parent unseen. A daemon, which has left both, stays.
func (k *Keeper) endSession(session int) {
	const rounds = 100 // something else may keep continuing them
	doomed := map[int]bool{}
	for round, before := 0, -1; round < rounds && len(doomed) > before; round++ {
		before = len(doomed)
		for _, pid := range k.workload.List() {
			if doomed[pid] {
				continue
			}
			if s := readStatus(pid); s.session == session || doomed[s.parent] {
				doomed[pid] = true
				_ = unix.Kill(pid, unix.SIGSTOP)
			}
		}
	}
	for pid := range doomed {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// A status is what /proc/PID/stat says of a thread.
type status struct {
	parent, session int
	executed        bool // a program, since it was forked
}

// readStatus gives the zero status for a thread that has gone.
func readStatus(pid int) status {
	const parent, session, flags = 1, 3, 6 // counted from the state
	const forkedOnly = 0x40                // PF_FORKNOEXEC
	text := readOnce("/proc/"+strconv.Itoa(pid)+"/stat", make([]byte, 1024))
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) <= flags {
		return status{}
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(fields[i], 10, 64)
		return n
	}
	return status{int(number(parent)), int(number(session)), number(flags)&forkedOnly == 0}
}
