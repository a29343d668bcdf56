package initproc

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/freezer"
)

// A copy that stands in for a rename leaves descriptors and current folders on the
// original, where nothing that is written would be kept. This file keeps writers away from it.

// writerPatience is how long a rename waits for files to be closed before it fails with EBUSY.
const writerPatience = 200 * time.Millisecond

// whileBusy repeats try until it returns something other than EBUSY, or patience runs out.
func whileBusy(try func() error) error {
	deadline := time.Now().Add(writerPatience)
	for {
		err := try()
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// seal makes the part at an entry read-only, also for those who are in it.
// The kernel refuses with EBUSY while a file there is open for writing.
func seal(at *entry) error {
	return unix.MountSetattr(at.dir, at.name, unix.AT_SYMLINK_NOFOLLOW, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func unseal(at *entry) error {
	return unix.MountSetattr(at.dir, at.name, unix.AT_SYMLINK_NOFOLLOW, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
}

// inOverlay returns the part as an entry of its overlay, where it stays writable when sealed.
func (p *part) inOverlay() (*entry, error) {
	parent, name := callerPath{text: p.rel}.split()
	dir, err := openBeneath(p.overlay, parent.text, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return newEntry(dir, name)
}

// retireEmpty is retire for a part that is removed or replaced, which a folder must be empty for.
// As in any deleted folder, nothing can be made in it afterwards.
func (l *listener) retireEmpty(p *part, at *entry, removeStub func() error) error {
	if p.kind != unix.S_IFDIR {
		return p.retire(at, removeStub)
	}
	folder, err := p.inOverlay()
	if err != nil {
		return err
	}
	defer folder.close()
	err = seal(at)
	if errors.Is(err, unix.EBUSY) { // a deleted file is still open
		err = renew(folder)
	} else if err == nil {
		err = l.asWorkload(folder.checkEmpty)
	}
	if err == nil {
		err = p.retire(at, removeStub)
	}
	if err != nil {
		return errors.Join(err, unseal(at))
	}
	return nil
}

// renew deletes an empty folder, and leaves another in its place.
func renew(e *entry) error {
	if err := unix.Unlinkat(e.dir, e.name, unix.AT_REMOVEDIR); err != nil {
		return err
	}
	if err := unix.Mkdirat(e.dir, e.name, 0o700); err != nil {
		return err
	}
	return chmodFolder(e.dir, e.name, modeOf(e.info))
}

// checkNoWriters returns EBUSY if the workload has a file at or below path open or mapped for writing.
func checkNoWriters(path string) error {
	if len(beingWritten(path)) > 0 {
		return unix.EBUSY
	}
	return nil
}

// beingWritten lists the files at or below path that the workload has open or mapped for writing.
func beingWritten(path string) (files []string) {
	for _, pid := range freezer.NumbersIn("/proc") {
		if pid != 1 {
			process := "/proc/" + strconv.Itoa(pid)
			files = slices.Concat(files, openForWriting(process), mappedForWriting(process))
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return !within(file, path) || strings.HasSuffix(file, " (deleted)") })
}

func openForWriting(process string) (files []string) {
	for _, fd := range freezer.NumbersIn(process + "/fd") {
		link := process + "/fd/" + strconv.Itoa(fd)
		info, err := statAt(unix.AT_FDCWD, link)
		if err == nil && info.Mode&unix.S_IWUSR != 0 { // the link's mode says how the file is open
			file, _ := os.Readlink(link)
			files = append(files, file)
		}
	}
	return files
}

func mappedForWriting(process string) (files []string) {
	table, _ := os.ReadFile(process + "/maps")
	for line := range strings.Lines(string(table)) {
		fields, file, named := strings.Cut(line, " /")
		if named && (strings.Contains(fields, " rw-s ") || strings.Contains(fields, " rwxs ")) {
			files = append(files, "/"+strings.TrimSuffix(file, "\n"))
		}
	}
	return files
}
