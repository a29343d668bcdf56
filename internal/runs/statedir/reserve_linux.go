package statedir

import (
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A run can fill the disk that the state folder is on. The reserve is space that is
// set aside beforehand, so that the end of such a run can still be put on record.
const (
	reserveFile = "reserve"
	reserveSize = 512 << 10
)

// LimitDiskFull is what the log calls it.
const LimitDiskFull = "free_space"

// FreeSpace returns the bytes that this user may still write in the folder.
func (s *Dir) FreeSpace() int64 {
	var fs unix.Statfs_t
	if unix.Statfs(s.Home, &fs) != nil || fs.Blocks == 0 {
		return math.MaxInt64
	}
	if os.Geteuid() == 0 {
		return int64(fs.Bfree) * fs.Bsize
	}
	return int64(fs.Bavail) * fs.Bsize
}

// KeepReserve sets space aside, unless that was done or the disk is nearly full.
func (s *Dir) KeepReserve() {
	path := filepath.Join(s.Home, reserveFile)
	if unix.Access(path, unix.F_OK) == nil || s.FreeSpace() < 4*reserveSize {
		return
	}
	if f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = unix.Fallocate(int(f.Fd()), 0, 0, reserveSize) // a filesystem that cannot has no reserve
		f.Close()
	}
}

// ReleaseReserve frees the reserve if the disk is full, and reports whether it is.
func (s *Dir) ReleaseReserve() bool {
	const nearlyNothing = 128 << 10
	if s.FreeSpace() > nearlyNothing {
		return false
	}
	_ = os.Remove(filepath.Join(s.Home, reserveFile))
	return true
}
