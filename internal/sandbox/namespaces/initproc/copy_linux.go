package initproc

import (
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
)

// copyWorkers is how many threads copy a folder. Some of them only wait for the folders below theirs.
const copyWorkers = 6

// A copier copies one tree as cp -a does, with each idle worker taking over a folder.
type copier struct {
	idle    chan keeper.Thread
	wanted  func() bool // false once nobody waits for the copy
	mount   uint64      // the source's, which is never left
	root    int         // the folder in which the copy is made
	top     string      // the copy's name there
	linked  sync.Map    // from inodeKey to *firstCopy, for files with several names
	copied  sync.Map    // has the fileVersion of each entry from before it was read
	failure atomic.Pointer[error]
}

type inodeKey struct {
	major, minor uint32
	ino          uint64
	changed      unix.StatxTimestamp
}

// A fileVersion changes when a file is written. It has no ctime or inode number, which allowOwner can change.
type fileVersion struct {
	path     string // below the top of what is copied, with a slash first
	size     uint64
	modified unix.StatxTimestamp
}

// A firstCopy is the copy to which a file's other names are linked.
type firstCopy struct {
	path string // from the copier's root
	done chan struct{}
}

// A copyJob is one entry to copy.
type copyJob struct {
	fromDir, toDir int
	from, to       string
	path           string // of the copy, from the copier's root
	info           unix.Statx_t
}

// copyTree copies an entry to dir/name, on the workers. If it fails, some of the copy may be left.
func copyTree(workers []keeper.Thread, wanted func() bool, from *entry, dir int, name string) (copied *sync.Map, err error) {
	if err := from.look(); err != nil {
		return nil, err
	}
	c := &copier{idle: make(chan keeper.Thread, len(workers)), wanted: wanted, mount: from.info.Mnt_id, root: dir, top: name}
	for _, worker := range workers[1:] {
		c.idle <- worker
	}
	return &c.copied, workers[0].Do(func() error {
		c.run(copyJob{fromDir: from.dir, from: from.name, toDir: dir, to: name, path: name, info: from.info})
		return c.err()
	})
}

func (c *copier) run(job copyJob) {
	if err := c.copy(job); err != nil {
		c.failure.CompareAndSwap(nil, &err)
	}
}

// err returns the first failure of any worker.
func (c *copier) err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (c *copier) copy(job copyJob) (err error) {
	switch kind := typeOf(job.info); {
	case !c.wanted():
		return unix.EINTR
	case job.info.Mnt_id != c.mount:
		return unix.EBUSY
	case kind == unix.S_IFDIR:
		err = c.copyFolder(job)
	case kind == unix.S_IFREG && job.info.Nlink > 1:
		err = c.copyLinked(job)
	case kind == unix.S_IFREG:
		err = c.copyFile(job)
	case kind == unix.S_IFLNK:
		err = copySymlink(job)
	default:
		err = unix.Mknodat(job.toDir, job.to, uint32(job.info.Mode)&^filter.SetIDBits, 0)
	}
	if err != nil {
		return err
	}
	c.copied.Store(fileVersion{strings.TrimPrefix(job.path, c.top), job.info.Size, job.info.Mtime}, true)
	return setTimes(job.toDir, job.to, job.info)
}

func (c *copier) copyFolder(job copyJob) error {
	defer allowOwner(job.fromDir, job.from, job.info, unix.S_IRUSR|unix.S_IXUSR)()
	source, err := openListing(job.fromDir, job.from)
	if err != nil {
		return err
	}
	defer source.Close()
	names, err := source.Readdirnames(-1)
	if err != nil {
		return err
	}
	if err := unix.Mkdirat(job.toDir, job.to, 0o700); err != nil {
		return err
	}
	target, err := openListing(job.toDir, job.to)
	if err != nil {
		return err
	}
	defer target.Close()
	from, to := int(source.Fd()), int(target.Fd())
	if err := c.copyChildren(from, to, job.path, names); err != nil {
		return err
	}
	copyAttributes(from, to)
	return unix.Fchmod(to, modeOf(job.info))
}

func (c *copier) copyChildren(from, to int, path string, names []string) error {
	var handedOver sync.WaitGroup
	defer handedOver.Wait()
	for _, name := range names {
		info, err := statAt(from, name)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil || c.err() != nil {
			return errors.Join(err, c.err())
		}
		job := copyJob{fromDir: from, from: name, toDir: to, to: name, path: path + "/" + name, info: info}
		if typeOf(info) == unix.S_IFDIR {
			c.share(job, &handedOver)
		} else {
			c.run(job)
		}
	}
	return nil
}

// share gives a job to an idle worker, or does it if there is none.
func (c *copier) share(job copyJob, handedOver *sync.WaitGroup) {
	select {
	case worker := <-c.idle:
		handedOver.Add(1)
		worker <- func() {
			defer handedOver.Done()
			c.run(job)
			c.idle <- worker
		}
	default:
		c.run(job)
	}
}

func (c *copier) copyLinked(job copyJob) error {
	mine := &firstCopy{path: job.path, done: make(chan struct{})}
	defer close(mine.done)
	stored, seen := c.linked.LoadOrStore(inodeKey{job.info.Dev_major, job.info.Dev_minor, job.info.Ino, job.info.Ctime}, mine)
	if !seen {
		return c.copyFile(job)
	}
	first := stored.(*firstCopy)
	<-first.done
	if err := c.link(first.path, job); err != nil {
		return c.copyFile(job)
	}
	return nil
}

func (c *copier) link(path string, job copyJob) error {
	dir, err := openBeneath(c.root, filepath.Dir(path), unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return unix.Linkat(dir, filepath.Base(path), job.toDir, job.to, 0)
}

func (c *copier) copyFile(job copyJob) error {
	defer allowOwner(job.fromDir, job.from, job.info, unix.S_IRUSR)()
	// O_NONBLOCK, in case the workload has put a pipe there since.
	from, err := unix.Openat(job.fromDir, job.from, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	to, err := unix.Openat(job.toDir, job.to, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	size := int64(job.info.Size)
	if int64(job.info.Blocks)*512 < size {
		err = c.copySparse(from, to, size)
	} else {
		err = c.copyRange(from, to, 0, size)
	}
	if err != nil {
		return err
	}
	copyAttributes(from, to)
	return unix.Fchmod(to, modeOf(job.info)&^filter.SetIDBits)
}

func (c *copier) copySparse(from, to int, size int64) error {
	for end := int64(0); end < size; {
		start, err := unix.Seek(from, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // the rest is a hole
			break
		} else if err != nil {
			return err
		}
		if end, err = unix.Seek(from, start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := unix.Seek(to, start, unix.SEEK_SET); err != nil {
			return err
		}
		if err := c.copyRange(from, to, start, end); err != nil {
			return err
		}
	}
	return unix.Ftruncate(to, size)
}

// copyRange writes the bytes of from between two offsets at the position of to.
func (c *copier) copyRange(from, to int, offset, end int64) error {
	const step = 64 << 20
	for offset < end {
		n, err := unix.Sendfile(to, from, &offset, int(min(end-offset, step)))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil || n == 0:
			return err
		case offset < end && !c.wanted():
			return unix.EINTR
		}
	}
	return nil
}

func copySymlink(job copyJob) error {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(job.fromDir, job.from, target)
	if err != nil {
		return err
	}
	return unix.Symlinkat(string(target[:n]), job.toDir, job.to)
}

// copyAttributes copies the extended attributes, such as an ACL, that the workload could set.
func copyAttributes(from, to int) {
	size, err := unix.Flistxattr(from, nil)
	if err != nil || size == 0 {
		return
	}
	const largestValue = 64 << 10
	names := make([]byte, size)
	if size, err = unix.Flistxattr(from, names); err != nil {
		return
	}
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") {
			continue
		}
		value := make([]byte, largestValue)
		if n, err := unix.Fgetxattr(from, name, value); err == nil {
			_ = unix.Fsetxattr(to, name, value[:n], 0)
		}
	}
}

func setTimes(dir int, name string, info unix.Statx_t) error {
	times := []unix.Timespec{{Sec: info.Atime.Sec, Nsec: int64(info.Atime.Nsec)}, {Sec: info.Mtime.Sec, Nsec: int64(info.Mtime.Nsec)}}
	return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
}
