package ops

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// A file is written under one of these names, and gets its own once it is whole. Watchers hide them.
const (
	draftPrefix = ".cordon-draft-"
	replacing   = draftPrefix + "over-"
)

func (s *Server) read(c *call) error {
	name := s.places.real(c.Path)
	entry, err := s.describer().entry(name)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0) // a named pipe would wait
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err = cmp.Or(err, needRegular(name, info)); err != nil {
		return err
	}
	entry.Size = info.Size()
	span := Span{min(c.Offset, entry.Size), -1}
	if c.Offset < 0 {
		span.Offset = max(0, entry.Size+c.Offset)
	}
	var from io.Reader = file
	// The kernel's own files have a size of nothing or of a page, whatever they hold.
	if c.Offset != 0 || c.Length > 0 || entry.Size != 0 && entry.Size != int64(os.Getpagesize()) {
		span.Length = min(entry.Size-span.Offset, cmp.Or(max(c.Length, 0), entry.Size))
		from = io.NewSectionReader(file, span.Offset, span.Length)
	}
	buffer, free := newBuffer()
	defer free()
	for err = c.send(Event{Entry: entry, Span: &span}); err == nil; {
		var n int
		n, err = from.Read(buffer[HeadSize:])
		if n > 0 {
			_, err = c.conn.Write(Frame(Data, buffer[:HeadSize+n]))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func needRegular(name string, info fs.FileInfo) error {
	switch {
	case info == nil || info.Mode().IsRegular():
		return nil
	case info.IsDir():
		return Fail(Invalid, "path '%s' is a directory", name)
	}
	return Fail(Invalid, "path '%s' is not a regular file", name)
}

// write leaves the old file as it is until the new one is whole. It keeps the mode, and writes through a link.
func (s *Server) write(c *call) error {
	name := s.places.real(c.Path)
	target := followLinks(name)
	old, err := os.Stat(target)
	draft := parent(target) + draftPrefix + randomHex(16)
	if err == nil {
		draft = parent(target) + replacing + randomHex(16)
		err = cmp.Or(needRegular(name, old), about(name, unix.Access(target, unix.W_OK)))
	} else if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(parent(target), 0o777)
	}
	if err != nil {
		return err
	}
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return about(name, err)
	}
	if old != nil {
		err = file.Chmod(old.Mode().Perm())
	}
	if err = cmp.Or(err, writeMetadata(file, c.Metadata)); err == nil {
		var size int64
		err = c.receive(func(data []byte) error {
			size += int64(len(data))
			if size > MaxFile {
				return Fail(Invalid, "the file is over the limit of %d GiB", MaxFile>>30)
			}
			_, err := file.Write(data)
			return err
		})
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = unix.Rename(draft, target)
	}
	if err != nil {
		os.Remove(draft)
		return about(name, err)
	}
	return s.sendEntry(c, name)
}

// about names the caller's file in an error of the system, in place of a draft.
func about(name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return fmt.Errorf("write %s: %w", name, errno)
	}
	return err
}

func needFolder(name string) error {
	info, err := os.Stat(name)
	if err == nil && !info.IsDir() {
		return Fail(Invalid, "path '%s' is not a directory", name)
	}
	return err
}

func (s *Server) list(c *call) error {
	top, d := s.places.real(c.Path), s.describer()
	if err := needFolder(top); err != nil {
		return err
	}
	var visit func(dir string, depth int) error
	visit = func(dir string, depth int) error {
		children, err := os.ReadDir(dir)
		if err != nil && dir == top { // one below that cannot be read is listed without its contents
			return err
		}
		for _, child := range children {
			name := path.Join(dir, child.Name())
			entry, gone := d.entry(name)
			if gone != nil {
				continue
			}
			err := c.send(Event{Entry: entry})
			if err == nil && child.IsDir() && depth > 1 {
				err = visit(name, depth-1)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return visit(top, c.Depth)
}

func (s *Server) makeDir(c *call) error {
	name := s.places.real(c.Path)
	if err := needFolder(name); err == nil {
		return Fail(Exists, "directory already exists: %s", name)
	} else if err := os.MkdirAll(name, 0o777); err != nil {
		return err
	}
	return s.sendEntry(c, name)
}

func (s *Server) remove(c *call) error {
	if c.Path == "" { // which would mean the home
		return Fail(Invalid, "there is no path to remove")
	}
	return os.RemoveAll(s.places.real(c.Path))
}

func (s *Server) move(c *call) error {
	from, to := s.places.real(c.Path), s.places.real(c.To)
	if c.Path == "" || c.To == "" {
		return Fail(Invalid, "a move needs a source and a destination")
	} else if _, err := os.Lstat(from); err != nil {
		return err
	} else if err := os.MkdirAll(parent(to), 0o777); err != nil {
		return err
	}
	err := unix.Rename(from, to)
	if errors.Is(err, unix.EXDEV) { // the home, the workspace and /tmp are mounts of their own
		err = moveAcross(from, to)
	}
	if err != nil {
		return fmt.Errorf("move %s to %s: %w", from, to, err)
	}
	return s.sendEntry(c, to)
}

func moveAcross(from, to string) error {
	draft := parent(to) + draftPrefix + randomHex(16)
	err := unix.Access(parent(from), unix.W_OK)
	if err == nil {
		err = copyTree(from, draft, draft)
	}
	if err == nil {
		err = unix.Rename(draft, to)
	}
	if err != nil {
		os.RemoveAll(draft)
		return err
	}
	return os.RemoveAll(from)
}

func copyTree(from, to, top string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case path.Base(from) == path.Base(top):
		return Fail(Invalid, "a folder cannot be moved into itself")
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		return cmp.Or(err, os.Symlink(target, to))
	case info.IsDir():
		var children []fs.DirEntry
		children, err = os.ReadDir(from)
		err = cmp.Or(err, os.Mkdir(to, 0o700))
		for i := 0; i < len(children) && err == nil; i++ {
			err = copyTree(from+"/"+children[i].Name(), to+"/"+children[i].Name(), top)
		}
	case info.Mode().IsRegular():
		err = copyFile(from, to)
	default:
		return needRegular(from, info)
	}
	return cmp.Or(err, os.Chmod(to, info.Mode().Perm()), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return cmp.Or(err, writeMetadata(file, readMetadata(from)), file.Close())
}
