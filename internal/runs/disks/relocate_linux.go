package disks

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Relocate replaces the path at which a folder lay with the one that it has now, in its links and in its files, as an
// installer writes that path into scripts. Both must be as long, so that nothing else in a file moves. Times are kept.
func Relocate(dir, from, to string) error {
	if len(from) != len(to) || from == "" {
		return errors.New("the two paths differ in length")
	}
	root, err := fstree.Open(dir, fstree.Write)
	if err != nil {
		return err
	}
	defer root.Close()
	entries, err := scan(root)
	buffer := make([]byte, 256<<10)
	for i := 0; i < len(entries) && err == nil; i++ {
		e, path := &entries[i], string(entries[i].Path)
		if e.kind() == unix.S_IFLNK && bytes.Contains(e.Target, []byte(from)) {
			err = errors.Join(root.RemoveAll(path), root.Symlink(string(bytes.ReplaceAll(e.Target, []byte(from), []byte(to))), path))
		} else if e.hasContent() {
			err = replaceIn(root, e, []byte(from), []byte(to), buffer)
		}
	}
	return err
}

func replaceIn(root *fstree.Root, e *entry, from, to, buffer []byte) error {
	path := string(e.Path)
	offsets, err := find(root, path, from, buffer)
	if err != nil || len(offsets) == 0 {
		return err
	} else if err := root.Chmod(path, 0o600); err != nil {
		return err
	}
	err = root.Do("write", path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		for i := 0; i < len(offsets) && err == nil; i++ {
			_, err = file.WriteAt(to, offsets[i])
		}
		return errors.Join(err, file.Close())
	})
	return errors.Join(err, root.Chmod(path, e.Mode&^unix.S_IFMT), root.SetMtime(path, e.Mtime))
}

// find returns where a text occurs in a file. It passes over holes.
func find(root *fstree.Root, path string, text, buffer []byte) (offsets []int64, err error) {
	file, err := root.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for at := int64(0); ; at += int64(len(buffer) - len(text) + 1) {
		if data, err := file.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return offsets, nil
		} else if err == nil {
			at = data
		}
		n, err := file.ReadAt(buffer, at)
		for start := 0; ; start += len(text) {
			i := bytes.Index(buffer[start:n], text)
			if i < 0 {
				break
			}
			start += i
			offsets = append(offsets, at+int64(start))
		}
		if errors.Is(err, io.EOF) {
			return offsets, nil
		} else if err != nil {
			return nil, err
		}
	}
}
