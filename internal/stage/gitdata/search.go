package gitdata

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"io"
	"math"
	"os"
)

const (
	maxSearchedSize = 256 << 20 // a larger object is streamed, and cannot be part of a delta
	maxCachedBytes  = 64 << 20
)

// A Finder names what it finds in some content, which it may open more than once.
type Finder func(open func() (io.Reader, error)) (name string, err error)

// A Search looks into new objects. It reads a pack from end to end, whatever its index lists.
type Search struct {
	find       Finder
	known, all *Store
	inflater   io.ReadCloser
}

// NewSearch returns a search that inflates at most budget bytes, and passes
// over packed objects that the host's folder has already.
func NewSearch(format Format, budget int64, find Finder, host, staged Folder) *Search {
	s := &Search{find: find, known: NewStore(format, 0, host), all: NewStore(format, budget, host, staged)}
	s.all.maxSize = maxSearchedSize
	return s
}

// Close releases the packs.
func (s *Search) Close() {
	s.known.Close()
	s.all.Close()
}

// Loose searches a loose object's file.
func (s *Search) Loose(f *os.File) (string, error) { return s.stream(f, 0) }

func (s *Search) stream(f *os.File, offset int64) (string, error) {
	return s.find(func() (io.Reader, error) { return s.inflate(io.NewSectionReader(f, offset, math.MaxInt64-offset)) })
}

// inflate reuses one decompressor, which is costly to make.
func (s *Search) inflate(in io.Reader) (r io.Reader, err error) {
	if z, ok := s.inflater.(zlib.Resetter); ok {
		err = z.Reset(in, nil)
	} else {
		s.inflater, err = zlib.NewReader(in)
	}
	return charged{s.inflater, s.all}, err
}

// charged stops a reader when the budget is spent.
type charged struct {
	io.Reader
	store *Store
}

func (c charged) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if c.store.budget -= int64(n); c.store.budget < 0 {
		return n, ErrBudget
	}
	return n, err
}

// Pack searches every object in a pack file, with its deltas applied.
func (s *Search) Pack(f *os.File) (string, error) {
	section := io.NewSectionReader(f, 0, math.MaxInt64)
	in := bufio.NewReaderSize(section, 64<<10)
	var head [12]byte
	if _, err := io.ReadFull(in, head[:]); err != nil || string(head[:4]) != "PACK" {
		return "", errCorrupt
	}
	p := &pack{data: f, id: int64(s.all.format), cache: map[int64]object{}}
	for range binary.BigEndian.Uint32(head[8:]) {
		read, _ := section.Seek(0, io.SeekCurrent)
		if name, err := s.next(p, in, read-int64(in.Buffered())); name != "" || err != nil {
			return name, err
		}
	}
	return "", nil
}

// next searches the entry at offset, and leaves in at the one after it.
func (s *Search) next(p *pack, in *bufio.Reader, offset int64) (string, error) {
	var head [headSize]byte
	peeked, _ := in.Peek(headSize)
	copy(head[:], peeked)
	e, err := p.parseEntry(&head)
	if err != nil {
		return "", err
	}
	_, _ = in.Discard(e.length) // a short file fails below
	z, err := s.inflate(in)
	if err != nil {
		return "", err
	}
	if e.size > maxSearchedSize && e.kind < offsetDelta {
		if _, err := io.Copy(io.Discard, z); err != nil {
			return "", err
		}
		return s.stream(p.data, offset+int64(e.length))
	}
	o, err := s.all.resolve(p, offset, e, 0, func() ([]byte, error) { return s.all.take(z, e.size) })
	if err != nil {
		return "", err
	} else if n, err := io.Copy(io.Discard, z); n > 0 || err != nil {
		return "", errCorrupt
	}
	name, err := s.find(func() (io.Reader, error) { return bytes.NewReader(o.data), nil })
	if name != "" && s.isKnown(o) {
		return "", nil
	}
	return name, err
}

func (s *Search) isKnown(o object) bool {
	h := s.all.format.NewHash(o.kind, int64(len(o.data)))
	h.Write(o.data)
	return s.known.Has(hex.EncodeToString(h.Sum(nil)))
}

// remember keeps an object for the deltas that follow it, in a pack that has a cache.
func (p *pack) remember(offset int64, o object) {
	if p.cache == nil {
		return
	}
	if p.cached += len(o.data) + 128; p.cached > maxCachedBytes {
		clear(p.cache)
		p.cached = len(o.data)
	}
	p.cache[offset] = o
}
