package gitdata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"sort"
)

const (
	idsAt       = 8 + 256*4 // after the header and the fan-out table of a version 2 index
	indexMagic  = "\xfftOc\x00\x00\x00\x02"
	largeOffset = 1 << 31 // from here on, an index keeps an offset in its table of 8-byte ones
	offsetDelta = 6
	refDelta    = 7
	headSize    = 64 // holds any entry's header
)

// packKinds names the types of the entries that are not deltas.
var packKinds = [8]string{1: "commit", 2: "tree", 3: "blob", 4: "tag"}

type pack struct {
	index, data Blob       // a pack that is being searched has no index, and an empty fanOut
	fanOut      [257]int64 // how many ids start with a lower byte
	id          int64      // the length of an id
}

func openPack(folder Folder, stem string, format Format) (*pack, error) {
	index, err := folder.Open(stem + ".idx")
	if err != nil {
		return nil, err
	}
	var head [idsAt]byte
	if !readAt(index, head[:], 0) || string(head[:8]) != indexMagic {
		index.Close()
		return nil, ErrCorrupt
	}
	data, err := folder.Open(stem + ".pack")
	if err != nil {
		index.Close()
		return nil, err
	}
	p := &pack{index: index, data: data, id: int64(format)}
	for i := range 256 {
		p.fanOut[i+1] = int64(binary.BigEndian.Uint32(head[8+4*i:]))
	}
	return p, nil
}

// readAt reports whether it could fill buf.
func readAt(file Blob, buf []byte, offset int64) bool {
	if offset < 0 || offset > file.Size()-int64(len(buf)) {
		return false
	}
	n, _ := file.ReadAt(buf, offset)
	return n == len(buf)
}

func (p *pack) close() {
	p.index.Close()
	p.data.Close()
}

// find returns the offset at which the index says that an object is.
func (p *pack) find(id []byte) (offset int64, ok bool) {
	i, ok := p.position(id)
	count := p.fanOut[256]
	offsetsAt := idsAt + count*(p.id+4)
	var buf [8]byte
	if !ok || !readAt(p.index, buf[:4], offsetsAt+i*4) {
		return 0, false
	}
	offset = int64(binary.BigEndian.Uint32(buf[:]))
	if offset < largeOffset {
		return offset, true
	}
	ok = readAt(p.index, buf[:], offsetsAt+count*4+(offset-largeOffset)*8)
	return int64(binary.BigEndian.Uint64(buf[:])), ok
}

// position finds an id in the index's sorted list. It bisects until few are left, and reads those at once.
func (p *pack) position(id []byte) (int64, bool) {
	const few = 64
	low, high := p.fanOut[id[0]], p.fanOut[int(id[0])+1]
	if low >= high {
		return 0, false
	}
	ids := make([]byte, min(high-low, few)*p.id)
	for high-low > few {
		middle := (low + high) / 2
		if !readAt(p.index, ids[:p.id], idsAt+middle*p.id) {
			return 0, false
		}
		if bytes.Compare(id, ids[:p.id]) < 0 {
			high = middle
		} else {
			low = middle
		}
	}
	if !readAt(p.index, ids[:(high-low)*p.id], idsAt+low*p.id) {
		return 0, false
	}
	i, ok := sort.Find(int(high-low), func(i int) int { return bytes.Compare(id, ids[i*len(id):][:len(id)]) })
	return low + int64(i), ok
}

// A packEntry is the header of an object in a pack.
type packEntry struct {
	kind   byte
	size   int64  // once inflated
	length int    // of the header
	back   int64  // how far before it an offset delta's base is
	base   string // the id of a ref delta's base
}

func (p *pack) parseEntry(head *[headSize]byte) (packEntry, error) {
	e := packEntry{kind: head[0] >> 4 & 7, size: int64(head[0] & 15), length: 1}
	if head[0]&0x80 != 0 {
		high, n := binary.Uvarint(head[1:8])
		if n <= 0 {
			return e, ErrCorrupt
		}
		e.size, e.length = e.size|int64(high)<<4, 1+n
	}
	switch e.kind {
	case offsetDelta:
		back, n := OffsetVarint(head[e.length:])
		if back == 0 {
			return e, ErrCorrupt
		}
		e.back, e.length = back, e.length+n
	case refDelta:
		e.base = hex.EncodeToString(head[e.length : e.length+int(p.id)])
		e.length += int(p.id)
	default:
		if packKinds[e.kind] == "" {
			return e, ErrCorrupt
		}
	}
	return e, nil
}

func (p *pack) entryAt(offset int64) (packEntry, error) {
	var head [headSize]byte
	if offset < 0 || offset >= p.data.Size() || !readAt(p.data, head[:min(headSize, p.data.Size()-offset)], offset) {
		return packEntry{}, ErrCorrupt
	}
	return p.parseEntry(&head)
}

// openPacked is open for a copy in a pack.
func (s *Store) openPacked(at location, depth int) (object, io.Reader, error) {
	o, cached := s.bases.get(at)
	if cached && depth > 0 {
		return o, nil, nil
	}
	if cached { // the caller will hash it, which is not free
		return o, nil, s.charge(o.size)
	}
	e, err := at.pack.entryAt(at.offset)
	if err != nil {
		return o, nil, err
	}
	if e.kind < offsetDelta {
		return object{kind: packKinds[e.kind], size: e.size}, &s.inflater, s.startEntry(at, e)
	}
	o, err = s.resolve(at, e, depth, func() ([]byte, error) { return s.inflateDelta(at, e) })
	return o, nil, err
}

// startEntry points the inflater at an entry's data.
func (s *Store) startEntry(at location, e packEntry) error {
	err := s.inflater.start(at.pack.data, at.offset+int64(e.length))
	s.inflater.expect(e.size)
	return err
}

// OffsetVarint decodes git's big-endian variable-length number. n is 0 if it is malformed.
func OffsetVarint(b []byte) (value int64, n int) {
	for i, c := range b[:min(len(b), 8)] {
		value = value<<7 | int64(c&0x7f)
		if c&0x80 == 0 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}

// AppendOffsetVarint is the reverse of OffsetVarint.
func AppendOffsetVarint(out []byte, value uint64) []byte {
	var buf [10]byte
	at := len(buf) - 1
	buf[at] = byte(value & 0x7f)
	for value >>= 7; value > 0; value >>= 7 {
		value--
		at--
		buf[at] = 0x80 | byte(value&0x7f)
	}
	return append(out, buf[at:]...)
}
