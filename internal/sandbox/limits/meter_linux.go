package limits

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// overMemory reports whether the workload's processes and temporary files
// together use more than its limit.
func (l *Limiter) overMemory() bool {
	limit := l.limits.Memory - temporaryBytes(l.Temp)
	// The quick sum counts a shared page once for each process, so it is checked by the slow one.
	resident, _ := l.residentAndThreads()
	return resident > limit && l.proportional() > limit
}

func (l *Limiter) overTasks() bool {
	_, threads := l.residentAndThreads()
	return threads > int64(l.limits.Processes)
}

func temporaryBytes(temp *os.File) int64 {
	var fs unix.Statfs_t
	if unix.Fstatfs(int(temp.Fd()), &fs) != nil {
		return 0
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize
}

func (l *Limiter) residentAndThreads() (bytes, threads int64) {
	sums := l.sumOver("status", "RssAnon:", "RssShmem:", "VmSwap:", "Threads:")
	return (sums[0]+sums[2])<<10 + max(sums[1]<<10, l.inMemoryFile()), sums[3]
}

// proportional divides each shared page among the processes that have it.
func (l *Limiter) proportional() (bytes int64) {
	sums := l.sumOver("smaps_rollup", "Pss_Anon:", "Pss_Shmem:", "SwapPss:")
	return (sums[0]+sums[2])<<10 + max(sums[1]<<10, l.inMemoryFile())
}

// CountMemoryFile has samples count the whole of a memfd that one of the workload's processes
// keeps open for as long as it lives, whether or not its pages are mapped. It reports whether there is one of that name.
func (l *Limiter) CountMemoryFile(name string) bool {
	proc := "/proc/self/fd/" + strconv.Itoa(int(l.Proc.Fd())) + "/"
	for _, pid := range l.processes() {
		dir := strconv.Itoa(pid) + "/fd/"
		open, _ := os.ReadDir(proc + dir)
		for _, fd := range open {
			if target, _ := os.Readlink(proc + dir + fd.Name()); target == "/memfd:"+name+" (deleted)" {
				l.memoryFile.Store(new(dir + fd.Name()))
				return true
			}
		}
	}
	return false
}

func (l *Limiter) inMemoryFile() int64 {
	var info unix.Stat_t
	if path := l.memoryFile.Load(); path == nil || unix.Fstatat(int(l.Proc.Fd()), *path, &info, 0) != nil {
		return 0
	}
	return info.Blocks * 512
}

// firstProcessEntry is FIRST_PROCESS_ENTRY of fs/proc/internal.h. No process has a lower offset in a listing of /proc.
const firstProcessEntry = 256

// processes lists the workload's, without init.
func (l *Limiter) processes() (pids []int) {
	if l.Members != nil {
		return l.Members()
	}
	// The processes come in order after the kernel's own files, which cost more to list than all the rest of a sample.
	names := l.listProc(firstProcessEntry)
	if !slices.Contains(names, "1") { // a kernel with other offsets
		names = l.listProc(0)
	}
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (l *Limiter) listProc(offset int64) (names []string) {
	listing, err := unix.Openat(int(l.Proc.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) // two samplers cannot share an offset
	if err != nil {
		return nil
	}
	defer unix.Close(listing)
	_, _ = unix.Seek(listing, offset, io.SeekStart)
	for buffer := make([]byte, 2048); ; {
		n, err := unix.Getdents(listing, buffer)
		if n > 0 {
			_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		} else if !errors.Is(err, unix.EINTR) {
			return names
		}
	}
}

// sumOver adds up each of some fields of one file, over the workload's processes.
func (l *Limiter) sumOver(file string, fields ...string) []int64 {
	sums, buffer := make([]int64, len(fields)), make([]byte, 4096)
	for _, pid := range l.processes() {
		fd, err := unix.Openat(int(l.Proc.Fd()), strconv.Itoa(pid)+"/"+file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, buffer)
		_ = unix.Close(fd)
		for line := range strings.Lines(string(buffer[:max(n, 0)])) {
			if i := slices.Index(fields, line[:strings.IndexByte(line, ':')+1]); i >= 0 {
				value, _ := strconv.ParseInt(strings.Trim(line[len(fields[i]):], " \t\nkB"), 10, 64)
				sums[i] += value
			}
		}
	}
	return sums
}

// A diskMeter measures how much the folders that a workload writes have grown.
type diskMeter struct {
	dirs         []string
	start, limit int64

	used, free int64 // at the last walk
	walked     time.Time
}

func newDiskMeter(mounts []sandbox.Mount, limit int64) *diskMeter {
	m := &diskMeter{limit: limit}
	linked := map[[2]uint64]bool{}
	for _, mount := range mounts {
		dir := writtenTo(mount)
		if dir == "" {
			continue
		}
		m.dirs = append(m.dirs, dir)
		if mount.Access == sandbox.Writable && mount.Used > 0 {
			m.start += mount.Used
		} else {
			m.start += usage(unix.AT_FDCWD, dir, 0, linked)
		}
	}
	m.used, m.free, m.walked = m.start, m.freeSpace(), time.Now()
	return m
}

// roomToTidy is what a workload may write although earlier runs have used its limit up. Without it, it could not even delete.
const roomToTidy = 1 << 20

// charge lowers the limit by what a folder holds already.
func (m *diskMeter) charge(kept string) {
	if kept != "" {
		m.limit = max(m.limit-DiskUsage(kept), min(m.limit, roomToTidy))
	}
}

// writtenTo returns the host folder that takes a mount's writes, if it has one.
func writtenTo(mount sandbox.Mount) string {
	switch mount.Access {
	case sandbox.Writable:
		return mount.Source
	case sandbox.Layered:
		return mount.Layer + "/upper"
	}
	return ""
}

// over walks the folders only when the disks have lost enough space for the
// limit to have been passed, and now and then in case space was freed elsewhere.
func (m *diskMeter) over(final bool) bool {
	if final || m.used+m.free-m.freeSpace()-m.start > m.limit || time.Since(m.walked) > 5*time.Second {
		m.walk()
	}
	return m.used-m.start > m.limit
}

func (m *diskMeter) walk() {
	m.free, m.used = m.freeSpace(), 0
	linked := map[[2]uint64]bool{}
	for _, dir := range m.dirs {
		m.used += usage(unix.AT_FDCWD, dir, 0, linked)
	}
	m.walked = time.Now()
}

func (m *diskMeter) freeSpace() (total int64) {
	seen := map[unix.Fsid]bool{}
	for _, dir := range m.dirs {
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) == nil && !seen[fs.Fsid] {
			seen[fs.Fsid] = true
			total += int64(fs.Bfree) * fs.Bsize
		}
	}
	return total
}

// usage is du, for what has changed since a time in nanoseconds. The workload is
// running, so it follows no link and opens only folders.
func usage(parent int, name string, since int64, linked map[[2]uint64]bool) int64 {
	var info unix.Stat_t
	if unix.Fstatat(parent, name, &info, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return 0
	}
	total := info.Blocks * 512
	if info.Ctim.Nano() < since {
		total = 0
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		if id := [2]uint64{info.Dev, info.Ino}; linked[id] {
			return 0
		} else if info.Nlink > 1 {
			linked[id] = true
		}
		return total
	}
	if info.Mode&mayList != mayList && os.Geteuid() != 0 {
		defer unlock(parent, name)()
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return total
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, child := range names {
		total += usage(fd, child, since, linked)
	}
	return total
}

const mayList = unix.S_IRUSR | unix.S_IXUSR

// unlock lets the owner list a folder for a moment, or its mode would keep what
// is in it from being counted. A mode that the workload sets meanwhile stays.
func unlock(parent int, name string) (restore func()) {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	path := "/proc/self/fd/" + strconv.Itoa(fd)
	var before, after unix.Stat_t
	changed := unix.Fstat(fd, &before) == nil && unix.Chmod(path, before.Mode&^unix.S_IFMT|mayList) == nil
	return func() {
		if changed && unix.Fstat(fd, &after) == nil && after.Mode == before.Mode|mayList {
			_ = unix.Chmod(path, before.Mode&^unix.S_IFMT)
		}
		_ = unix.Close(fd)
	}
}
