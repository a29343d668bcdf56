// Package machine measures the machine, or the container, that Cordon runs in,
// and says how much of it one run gets when its contract does not say.
//
// The shares are far above honest work. They leave enough for the user's own
// programs to go on, and do not divide the machine among several runs.
package machine

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Size is what there is to share. A field is math.MaxInt64 if nothing bounds it.
type Size struct {
	Memory      int64 // bytes of RAM
	GroupMemory int64 // the lowest limit of this process's cgroup and those above it
	Tasks       int64 // the lowest limit on processes and threads
}

// Measure reads the size. What cannot be read bounds nothing.
func Measure() Size {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	const root = "/sys/fs/cgroup"
	s := Size{
		Memory:      math.MaxInt64,
		GroupMemory: groupLimit(root, string(membership), "memory", "memory.limit_in_bytes", "memory.max"),
		Tasks: min(groupLimit(root, string(membership), "pids", "pids.max", "pids.max"),
			number("/proc/sys/kernel/pid_max"), number("/proc/sys/kernel/threads-max")),
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		s.Memory = int64(info.Totalram) * int64(info.Unit)
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil {
		s.Tasks = int64(min(uint64(s.Tasks), limit.Cur))
	}
	return s
}

// MemoryBound leaves a quarter of the machine, but no more than 8 GiB. A
// container has no desktop to leave room for, only Cordon itself.
func (s Size) MemoryBound() int64 {
	return min(s.Memory-min(s.Memory/4, 8<<30), s.GroupMemory-s.GroupMemory/10)
}

// TaskBound counts threads too.
func (s Size) TaskBound() int64 { return min(s.Tasks-s.Tasks/4, 32768) }

// DiskReserve returns how much of a file system a run must leave free: a
// twentieth, but no more than 10 GiB or a quarter of what is free at its start.
func DiskReserve(size, free int64) int64 { return min(size/20, 10<<30, free/4) }

// groupLimit returns the lowest limit on the way up from this process's cgroup. A container
// may see its own group at the root under another name, so missing folders are passed over.
func groupLimit(root, membership, controller, v1File, v2File string) int64 {
	path, file := "", v2File
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			root, path, file = filepath.Join(root, fields[1]), fields[2], v1File
			break
		} else if len(fields) == 3 && fields[0] == "0" {
			path = fields[2]
		}
	}
	lowest := number(filepath.Join(root, file))
	for dir := filepath.Clean("/" + path); dir != "/"; dir = filepath.Dir(dir) {
		lowest = min(lowest, number(filepath.Join(root, dir, file)))
	}
	return lowest
}

func number(path string) int64 {
	text, _ := os.ReadFile(path)
	if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && n > 0 {
		return n
	}
	return math.MaxInt64
}

// CountTasks returns how many processes and threads a mount of /proc has, as RLIMIT_NPROC counts them.
func CountTasks(proc *os.File) (count int) {
	fd, err := unix.Openat(int(proc.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	dir := os.NewFile(uintptr(fd), "proc")
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		var info unix.Stat_t
		if name[0] >= '1' && name[0] <= '9' && unix.Fstatat(fd, name+"/task", &info, 0) == nil {
			count += int(info.Nlink) - 2 // the folder has a link for each thread
		}
	}
	return count
}

// Kernel returns the running kernel's release.
func Kernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
}

// KernelAtLeast compares that with a version.
func KernelAtLeast(major, minor int) bool {
	var gotMajor, gotMinor int
	_, _ = fmt.Sscanf(Kernel(), "%d.%d", &gotMajor, &gotMinor)
	return gotMajor > major || gotMajor == major && gotMinor >= minor
}

// Setting returns the text of one of the kernel's files, or nothing.
func Setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
