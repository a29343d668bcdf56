package gitdata

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"io"
)

const maxSearchedSize = 256 << 20 // a larger object is streamed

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
	return &Search{find: find, known: NewStore(format, 0, host), all: NewStore(format, budget, host, staged)}
}

// Close releases the packs.
func (s *Search) Close() {
	s.known.Close()
	s.all.Close()
}

// Loose searches a loose object's file.
func (s *Search) Loose(f Blob) (string, error) { return s.stream(f, 0) }

func (s *Search) stream(f Blob, offset int64) (string, error) {
	return s.find(func() (io.Reader, error) { return s.inflate(io.NewSectionReader(f, offset, f.Size()-offset)) })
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

// Pack searches every object in a pack file, with its deltas applied.
func (s *Search) Pack(f Blob) (string, error) {
	section := io.NewSectionReader(f, 0, f.Size())
	in := bufio.NewReaderSize(section, 64<<10)
	var head [12]byte
	if _, err := io.ReadFull(in, head[:]); err != nil || string(head[:4]) != "PACK" {
		return "", ErrCorrupt
	}
	p := &pack{data: f, id: int64(s.all.format)}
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
	err = s.all.charge(ReadCost)
	if err != nil {
		return "", err
	}
	o, err := s.all.resolve(location{pack: p, offset: offset}, e, 0, func() ([]byte, error) { return s.all.take(s.inflater, e.size, maxSearchedSize) })
	if err != nil {
		return "", err
	}
	name, err := s.find(func() (io.Reader, error) { return bytes.NewReader(o.data), nil })
	if name != "" && s.known.Has(s.all.format.idOf(o)) {
		return "", nil
	}
	return name, err
}
