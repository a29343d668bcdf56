package fstree

import (
	"errors"

	"golang.org/x/sys/unix"
)

// syncEach is the most paths that are flushed one by one. For more, one flush
// of the filesystem is far cheaper than a journal commit for each.
const syncEach = 256

// Sync makes the files and folders at paths durable, with the folders that hold them.
func (r *Root) Sync(paths []string) error {
	seen := map[string]bool{}
	var dirs []string
	for _, rel := range paths {
		if dir := Parent(rel); !seen[dir] {
			seen[dir] = true
			dirs = append(dirs, dir)
		}
	}
	if len(paths) > syncEach {
		return r.syncFilesystems(dirs)
	}
	for _, rel := range paths {
		if !seen[rel] {
			if err := r.syncPath(rel); err != nil {
				return err
			}
		}
	}
	for _, dir := range dirs {
		if err := r.syncDir(dir, unix.Fsync); err != nil {
			return err
		}
	}
	return nil
}

func (r *Root) syncFilesystems(dirs []string) error {
	done := map[uint64]bool{}
	for _, dir := range dirs {
		st, err := r.Lstat(dir)
		if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && !done[st.Dev] {
			done[st.Dev] = true
			err = r.syncDir(dir, unix.Syncfs)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Root) syncPath(rel string) error {
	st, err := r.Lstat(rel)
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return r.syncDir(rel, unix.Fsync)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	f, err := r.Open(rel)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

func (r *Root) syncDir(rel string, flush func(int) error) error {
	fd, err := r.OpenDir(rel)
	if Absent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := flush(fd); !errors.Is(err, unix.EINVAL) { // some filesystems cannot flush a folder
		return r.Fail("sync", rel, err)
	}
	return nil
}
