package gitdata

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
)

const (
	maxObjectSize = 16 << 20 // of an object that is read whole; a larger blob is streamed
	ReadCost      = 4 << 10  // charged for each read, so that tiny objects are not free
)

var (
	// ErrBudget means that a Store has read as much as it was allowed to, or
	// that an object is too large to hold in memory.
	ErrBudget = errors.New("too much history to read")
	// ErrMissing means that no folder has an object.
	ErrMissing = errors.New("object not found")
	// ErrCorrupt means that an object is damaged, malformed or of the wrong type.
	ErrCorrupt = errors.New("corrupt object")

	errTooLarge = fmt.Errorf("object is too large: %w", ErrBudget)
)

// A Blob is an open file.
type Blob interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Folder is one objects directory.
type Folder struct {
	Open  func(name string) (Blob, error) // name is relative to the directory
	Packs []string                        // the names in its pack folder
}

// Store reads objects from a list of folders. The first sound copy of an object
// wins. A Store is not safe for concurrent use.
type Store struct {
	format   Format
	folders  []Folder
	packs    [][]*pack // by folder
	budget   int64
	inflater inflater
	bases    baseCache
	commits  map[string]*commit
	shallow  map[string]bool
}

// NewStore returns a store that inflates at most budget bytes in all.
func NewStore(format Format, budget int64, folders ...Folder) *Store {
	s := &Store{format: format, folders: folders, budget: budget, packs: make([][]*pack, len(folders)), commits: map[string]*commit{}}
	for i, folder := range folders {
		for _, name := range folder.Packs {
			stem, ok := strings.CutSuffix(name, ".idx")
			if !ok {
				continue
			}
			p, err := openPack(folder, "pack/"+stem, format)
			if err == nil {
				s.packs[i] = append(s.packs[i], p)
			}
		}
	}
	return s
}

// Close releases the packs.
func (s *Store) Close() {
	for _, packs := range s.packs {
		for _, p := range packs {
			p.close()
		}
	}
}

// Has reports whether an object is present, without reading it.
func (s *Store) Has(id string) bool {
	for range s.copies(id) {
		return true
	}
	return false
}

// Content returns a blob's bytes. For one over 16 MiB, use WriteContent.
func (s *Store) Content(id string) ([]byte, error) {
	data, err := s.readAs("blob", id)
	return bytes.Clone(data), err // the cache of delta bases may hold the original
}

// WriteContent writes a blob of any size to w. A damaged blob is refused before
// the first byte is written, unless its file changes meanwhile.
func (s *Store) WriteContent(w io.Writer, id string) error {
	o, err := s.verify(id)
	if err != nil {
		return err
	}
	if o.kind != "blob" {
		return wrongKind(id, o.kind, "blob")
	}
	return s.copyObject(w, id, o)
}

// A location is where one copy of an object is: in a loose file, or at an offset in a pack.
type location struct {
	loose  Blob
	pack   *pack
	offset int64
}

// copies yields each copy of an object. A loose file is open only until the loop moves on.
func (s *Store) copies(id string) iter.Seq[location] {
	return func(yield func(location) bool) {
		if !s.format.IsID(id) {
			return
		}
		raw, _ := hex.DecodeString(id)
		for i, folder := range s.folders {
			for _, p := range s.packs[i] {
				offset, ok := p.find(raw)
				if ok && !yield(location{pack: p, offset: offset}) {
					return
				}
			}
			file, err := folder.Open(id[:2] + "/" + id[2:])
			if err != nil {
				continue
			}
			more := yield(location{loose: file})
			file.Close()
			if !more {
				return
			}
		}
	}
}

type object struct {
	kind string
	size int64
	data []byte // nil if it was streamed
	copy int    // which of its copies was streamed
}

func (o object) streamed() bool { return int64(len(o.data)) < o.size }

// read returns an object with its content, checked against its id.
func (s *Store) read(id string) (object, error) {
	return s.readUpTo(id, maxObjectSize)
}

func (s *Store) readUpTo(id string, limit int64) (object, error) {
	return s.firstSound(id, func(at location) (object, error) {
		o, err := s.load(at, limit, 0)
		if err == nil && s.format.idOf(o) != id {
			err = ErrCorrupt
		}
		return o, err
	})
}

// readAs is read for an object that must be of one kind.
func (s *Store) readAs(kind, id string) ([]byte, error) {
	o, err := s.read(id)
	if err == nil && o.kind != kind {
		return nil, wrongKind(id, o.kind, kind)
	}
	return o.data, err
}

// verify is read for an object of any size. It may not keep the content of a large one.
func (s *Store) verify(id string) (object, error) {
	return s.firstSound(id, func(at location) (object, error) {
		o, content, err := s.open(at, 0)
		if err != nil {
			return o, err
		}
		if content != nil && o.size > maxObjectSize {
			return o, s.stream(io.Discard, id, o, content)
		}
		if content != nil {
			o.data, err = s.take(content, o.size, maxObjectSize)
		}
		if err == nil && s.format.idOf(o) != id {
			err = ErrCorrupt
		}
		return o, err
	})
}

// firstSound returns the first copy of an object that try accepts.
func (s *Store) firstSound(id string, try func(location) (object, error)) (object, error) {
	failure, n := ErrMissing, 0
	for at := range s.copies(id) {
		o, err := try(at)
		if err == nil {
			o.copy = n
			return o, nil
		}
		failure = err
		n++
	}
	// Git knows the empty tree even where it is not stored.
	empty := object{kind: "tree"}
	if id == s.format.idOf(empty) {
		return empty, nil
	}
	return object{}, objectError(id, failure)
}

// copyObject writes the content of an object that verify returned.
func (s *Store) copyObject(w io.Writer, id string, o object) error {
	if !o.streamed() {
		_, err := w.Write(o.data)
		return err
	}
	n := 0
	for at := range s.copies(id) {
		if n < o.copy {
			n++
			continue
		}
		_, content, err := s.open(at, 0)
		if err != nil || content == nil {
			return objectError(id, errors.Join(ErrCorrupt, err))
		}
		return objectError(id, s.stream(w, id, o, content))
	}
	return objectError(id, ErrMissing)
}

// open starts to read a copy. It returns either a reader of the content, or nil
// and an object that holds it. depth counts the deltas that wait for this object.
func (s *Store) open(at location, depth int) (object, io.Reader, error) {
	err := s.charge(ReadCost)
	if err != nil {
		return object{}, nil, err
	}
	if at.pack == nil {
		return s.openLoose(at.loose)
	}
	return s.openPacked(at, depth)
}

// load reads a copy of at most limit bytes into memory, without checking its id.
func (s *Store) load(at location, limit int64, depth int) (object, error) {
	o, content, err := s.open(at, depth)
	switch {
	case err != nil:
	case o.size > limit:
		err = errTooLarge
	case content != nil:
		o.data, err = s.take(content, o.size, limit)
		if err == nil && at.pack != nil && depth > 0 {
			s.bases.put(at, o)
		}
	}
	return o, err
}

func (s *Store) charge(size int64) error {
	if size > s.budget {
		return ErrBudget
	}
	s.budget -= size
	return nil
}

func objectError(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("read %.64q: %w", id, err)
}

func malformed(id, why string) error {
	return objectError(id, fmt.Errorf("%w: %s", ErrCorrupt, why))
}

func wrongKind(id, kind, want string) error {
	return malformed(id, "it is a "+kind+", not a "+want)
}

// FileBlob makes a Blob of an open file, which closing the Blob closes.
func FileBlob(f *os.File) Blob {
	info, err := f.Stat()
	if err != nil {
		return fileBlob{f, 0} // reads as a damaged file
	}
	return fileBlob{f, info.Size()}
}

type fileBlob struct {
	*os.File
	size int64
}

func (b fileBlob) Size() int64 { return b.size }
