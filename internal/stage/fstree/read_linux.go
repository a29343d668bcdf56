package fstree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNotRegular is returned for an attempt to read anything but a regular file.
var ErrNotRegular = errors.New("not a regular file")

// Entry is one name in a folder.
type Entry struct {
	Name      string
	Dir, Link bool
}

// OpenDir opens a folder for reading. The caller closes the descriptor.
func (r *Root) OpenDir(rel string) (int, error) {
	dir, err := r.Dir(rel)
	if err != nil {
		return -1, err
	}
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, r.Fail("open", rel, err)
}

// List returns a folder's entries in order, and none if there is no such folder.
func (r *Root) List(rel string) ([]Entry, error) {
	fd, err := r.OpenDir(rel)
	if Absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	entries, err := list(fd, math.MaxInt)
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, r.Fail("list", rel, err)
}

// ListSome returns a folder's entries in any order, or reports that it has more than most.
func (r *Root) ListSome(rel string, most int) (entries []Entry, more bool, err error) {
	fd, err := r.OpenDir(rel)
	if err != nil {
		return nil, false, err
	}
	defer unix.Close(fd)
	entries, err = list(fd, most)
	return entries, len(entries) > most, r.Fail("list", rel, err)
}

// Names is List for the names alone.
func (r *Root) Names(rel string) ([]string, error) {
	entries, err := r.List(rel)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name
	}
	return names, err
}

// list stops once it has more than most entries.
func list(fd int, most int) ([]Entry, error) {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // struct linux_dirent64
	var entries []Entry
	var buf [8192]byte
	for len(entries) <= most {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 {
			return entries, err
		}
		for rest := buf[:n]; len(rest) > 0; {
			record := rest[:binary.NativeEndian.Uint16(rest[lengthAt:])]
			rest = rest[len(record):]
			raw, _, _ := bytes.Cut(record[nameAt:], []byte{0})
			name, kind := string(raw), record[typeAt]
			if name == "." || name == ".." {
				continue
			}
			var st unix.Stat_t
			if kind == unix.DT_UNKNOWN && unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
				kind = byte(st.Mode >> 12)
			}
			entries = append(entries, Entry{name, kind == unix.DT_DIR, kind == unix.DT_LNK})
		}
	}
	return entries, nil
}

// Open opens a regular file for reading. It does not block on a FIFO.
func (r *Root) Open(rel string) (*os.File, error) {
	fd := -1
	err := r.Do("open", rel, func(dir int, name string) (err error) {
		fd, err = unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.EACCES) {
			fd, err = r.openLocked(dir, name)
		}
		if err != nil {
			return err
		}
		var st unix.Stat_t
		if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			_ = unix.Close(fd)
			return ErrNotRegular
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Left non-blocking, the file would be offered to Go's poller, at a cost.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	return os.NewFile(uintptr(fd), rel), nil
}

func (r *Root) openLocked(dir int, name string) (opened int, err error) {
	err = pinned(dir, name, func(fd int, st *unix.Stat_t) (err error) {
		if st.Uid != r.uid || st.Mode&unix.S_IFMT != unix.S_IFREG || chmodFD(fd, st.Mode&0o7777|0o400) != nil {
			return unix.EACCES
		}
		opened, err = unix.Open("/proc/self/fd/"+strconv.Itoa(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return errors.Join(err, chmodFD(fd, st.Mode&0o7777))
	})
	return opened, err
}

// ReadFile returns a regular file's content, which must be at most limit bytes.
func (r *Root) ReadFile(rel string, limit int64) ([]byte, error) {
	f, err := r.Open(rel)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(f, limit)
}

// ReadAll returns all of f, which must be at most limit bytes, without moving its offset.
func ReadAll(f *os.File, limit int64) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, fmt.Errorf("%q is larger than %d bytes", f.Name(), limit)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(io.NewSectionReader(f, 0, info.Size()), data)
	return data, err
}

// Create makes a new file that only its owner can use.
func (r *Root) Create(rel string) (*os.File, error) {
	fd := -1
	err := r.Do("create", rel, func(dir int, name string) (err error) {
		fd, err = unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), rel), nil
}
