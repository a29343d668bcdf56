package limits

import (
	"bytes"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// clockTick is the unit of the times in /proc, on every architecture that Cordon runs on.
const clockTick = 10 * time.Millisecond

// Usage samples the workload's processes. It is zero once the limiter is closed.
func (l *Limiter) Usage() (u sandbox.Usage) {
	l.closing.Lock()
	defer l.closing.Unlock()
	if l.closed || l.Proc == nil {
		return u
	}
	u.Memory, _ = l.residentAndThreads()
	u.Memory += temporaryBytes(l.Temp)
	pids := l.processes()
	if l.Members == nil { // init has the times of the orphans that it has reaped
		pids = append(pids, 1)
	}
	buffer := make([]byte, 1024)
	for _, pid := range pids {
		fd, err := unix.Openat(int(l.Proc.Fd()), strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, buffer)
		_ = unix.Close(fd)
		text := buffer[:max(n, 0)]
		if fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:]); len(fields) > 14 {
			for _, field := range fields[11:15] { // its own and its children's, each as user and system
				ticks, _ := strconv.ParseInt(string(field), 10, 64)
				u.CPU += time.Duration(ticks) * clockTick
			}
		}
	}
	return u
}

// DiskUsage returns the bytes of disk that a folder takes. A workload may be writing it.
func DiskUsage(dir string) int64 { return usage(unix.AT_FDCWD, dir, 0, map[[2]uint64]bool{}) }
