package content

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (s *Store) largePaths(d Digest) []string {
	return []string{filepath.Join(s.fresh, largeDir, d.String()), filepath.Join(s.synced, largeDir, d.String())}
}

func (s *Store) openLarge(d Digest) (f *os.File, err error) {
	for _, path := range s.largePaths(d) {
		f, err = os.Open(path)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return f, err
}

func (s *Store) hasLarge(d Digest) bool {
	return slices.ContainsFunc(s.largePaths(d), func(path string) bool { return unix.Access(path, unix.F_OK) == nil })
}

// putLarge stores the file that fill writes, under the digest that it returns.
func (s *Store) putLarge(fill func(*os.File) (Digest, error)) (Digest, error) {
	temp, err := createTemp(filepath.Join(s.fresh, largeDir))
	if err != nil {
		return Digest{}, err
	}
	defer os.Remove(temp.Name())
	d, err := fill(temp)
	err = errors.Join(err, temp.Close())
	if err != nil || s.hasLarge(d) {
		return d, err
	}
	return d, os.Rename(temp.Name(), s.largePaths(d)[0])
}

func (s *Store) putLargeBytes(data []byte) (Digest, error) {
	return s.putLarge(func(out *os.File) (Digest, error) {
		if _, err := out.Write(data); err != nil {
			return Digest{}, err
		}
		return fstree.Digest(nil, out, int64(len(data)))
	})
}

// PutFile adds the first size bytes of a file, or all of it if it has shrunk. It returns how many that is.
func (s *Store) PutFile(f *os.File, size int64) (Digest, int64, error) {
	if size > MaxPacked {
		d, err := s.putLarge(func(out *os.File) (Digest, error) {
			if fstree.Reflink(out, f) && out.Truncate(size) == nil {
				return fstree.Digest(nil, out, size)
			}
			if err := fstree.Clone(out, f, size); err != nil {
				return Digest{}, err
			}
			return fstree.Digest(nil, out, size) // of the copy, which nobody else can write meanwhile
		})
		return d, size, err
	}
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	*buf = slices.Grow((*buf)[:0], int(size))[:size]
	n, err := f.ReadAt(*buf, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return Digest{}, 0, err
	}
	d, err := s.Put((*buf)[:n])
	return d, int64(n), err
}

// PutReader adds all that r gives.
func (s *Store) PutReader(r io.Reader, size int64) (Digest, error) {
	if size <= MaxPacked {
		data := make([]byte, size)
		if _, err := io.ReadFull(r, data); err != nil {
			return Digest{}, err
		}
		return s.Put(data)
	}
	return s.putLarge(func(out *os.File) (Digest, error) {
		if _, err := io.CopyN(out, r, size); err != nil {
			return Digest{}, err
		}
		return fstree.Digest(nil, out, size)
	})
}

// Keep stores a file under the given name without reading it: by a second link
// if it has no other and the filesystem allows, or else by a copy. Nobody may
// write to it afterwards, unless the name then goes out of use.
func (s *Store) Keep(root *fstree.Root, rel string, name Digest) error {
	if s.hasLarge(name) {
		return nil
	}
	st, err := root.Lstat(rel)
	if err != nil {
		return err
	}
	if st.Nlink == 1 && st.Mode&0o6400 == 0o400 && int(st.Uid) == os.Geteuid() {
		link := func(dir int, base string) error {
			return unix.Linkat(dir, base, unix.AT_FDCWD, s.largePaths(name)[0], 0)
		}
		if os.MkdirAll(filepath.Join(s.fresh, largeDir), 0o700) == nil && root.Do("link", rel, link) == nil {
			return nil
		}
	}
	f, err := root.Open(rel)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = s.putLarge(func(out *os.File) (Digest, error) { return name, fstree.Clone(out, f, st.Size) })
	return err
}

// DigestOfKept returns the digest of the content that Keep stored under a name.
func (s *Store) DigestOfKept(name Digest) (Digest, error) {
	f, err := s.openLarge(name)
	if err != nil {
		return Digest{}, err
	}
	defer f.Close()
	return digestOf(f)
}

func digestOf(f *os.File) (Digest, error) {
	info, err := f.Stat()
	if err != nil {
		return Digest{}, err
	}
	return fstree.Digest(nil, f, info.Size())
}

// A Blob is an open content.
type Blob struct {
	*io.SectionReader
	file *os.File // if it is large
}

// Close releases it.
func (b Blob) Close() error {
	if b.file == nil {
		return nil
	}
	return b.file.Close()
}

// Data reads it from the start, with each long hole cut to one zero.
func (b Blob) Data() io.Reader {
	if b.file != nil {
		return fstree.Data(b.file, b.Size())
	}
	return io.NewSectionReader(b, 0, b.Size())
}

// File returns the file that it is, or nil if it is not large.
func (b Blob) File() *os.File { return b.file }

// Get opens a content. The caller closes it.
func (s *Store) Get(d Digest) (Blob, error) {
	data, large, err := s.fetch(d, nil)
	if err != nil {
		return Blob{}, err
	}
	if large == nil {
		return Blob{SectionReader: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}, nil
	}
	info, err := large.Stat()
	if err != nil {
		return Blob{}, errors.Join(err, large.Close())
	}
	return Blob{io.NewSectionReader(large, 0, info.Size()), large}, nil
}

// Read returns a content, which must be at most limit bytes.
func (s *Store) Read(d Digest, limit int64) ([]byte, error) {
	data, large, err := s.fetch(d, nil)
	switch {
	case err != nil:
		return nil, err
	case large != nil:
		defer large.Close()
		return fstree.ReadAll(large, limit)
	case int64(len(data)) > limit:
		return nil, fmt.Errorf("it is larger than %d bytes", limit)
	}
	return data, nil
}

// CopyTo writes a content to an empty file, and keeps its holes. A packed one is
// always checked, and a large one if check is set, which is wrong for one that Keep stored.
func (s *Store) CopyTo(dst *os.File, d Digest, check bool) error {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	data, large, err := s.fetch(d, *buf)
	if err != nil {
		return err
	}
	if large == nil {
		*buf = data
		return fstree.WriteSparse(dst, data)
	}
	defer large.Close()
	info, err := large.Stat()
	if err != nil {
		return err
	}
	if !check {
		return fstree.Clone(dst, large, info.Size())
	}
	if fstree.Reflink(dst, large) {
		dst = nil
	}
	found, err := fstree.Digest(dst, large, info.Size())
	if err == nil && found != d {
		return ErrDamaged
	}
	return err
}
