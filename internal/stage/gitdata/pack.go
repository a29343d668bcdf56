package gitdata

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"sort"
)

const (
	maxDeltaDepth = 256
	idsAt         = 8 + 256*4 // after the header and the fan-out table of a version 2 index
	offsetDelta   = 6
	refDelta      = 7
	headSize      = 64 // holds any entry's header
)

type pack struct {
	index, data *os.File
	count, id   int64
	cache       map[int64]object // by offset; nil outside a Search
	cached      int
}

func openPack(folder Folder, stem string, format Format) (*pack, error) {
	index, err := folder.Open(stem + ".idx")
	if err != nil {
		return nil, err
	}
	var head [idsAt]byte
	if _, err := index.ReadAt(head[:], 0); err != nil || string(head[:8]) != "\xfftOc\x00\x00\x00\x02" {
		index.Close()
		return nil, errCorrupt
	}
	data, err := folder.Open(stem + ".pack")
	if err != nil {
		index.Close()
		return nil, err
	}
	return &pack{index: index, data: data, count: int64(binary.BigEndian.Uint32(head[idsAt-4:])), id: int64(format)}, nil
}

func (p *pack) close() {
	p.index.Close()
	p.data.Close()
}

func (p *pack) find(id []byte) (offset int64, ok bool) {
	buf := make([]byte, p.id)
	i, ok := sort.Find(int(p.count), func(i int) int {
		if _, err := p.index.ReadAt(buf, idsAt+int64(i)*p.id); err != nil {
			return -1
		}
		return bytes.Compare(id, buf)
	})
	if !ok {
		return 0, false
	}
	offsetsAt := idsAt + p.count*(p.id+4)
	if _, err := p.index.ReadAt(buf[:4], offsetsAt+int64(i)*4); err != nil {
		return 0, false
	}
	const large = 1 << 31
	if offset = int64(binary.BigEndian.Uint32(buf)); offset < large {
		return offset, true
	}
	_, err := p.index.ReadAt(buf[:8], offsetsAt+p.count*4+(offset-large)*8)
	return int64(binary.BigEndian.Uint64(buf)), err == nil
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
			return e, errCorrupt
		}
		e.size, e.length = e.size|int64(high)<<4, 1+n
	}
	switch e.kind {
	case offsetDelta:
		back, n := offsetVarint(head[e.length:])
		e.back, e.length = back, e.length+n
	case refDelta:
		e.base = hex.EncodeToString(head[e.length : e.length+int(p.id)])
		e.length += int(p.id)
	}
	return e, nil
}

func (s *Store) unpack(p *pack, offset int64, depth int) (object, error) {
	if o, ok := p.cache[offset]; ok {
		return o, nil
	}
	var head [headSize]byte
	if n, _ := p.data.ReadAt(head[:], offset); n == 0 || depth > maxDeltaDepth {
		return object{}, errCorrupt
	}
	e, err := p.parseEntry(&head)
	if err != nil {
		return object{}, err
	}
	return s.resolve(p, offset, e, depth, func() ([]byte, error) { return s.inflate(p, offset+int64(e.length), e.size) })
}

// resolve makes an object of an entry. It inflates last, or a chain would hold all its deltas at once.
func (s *Store) resolve(p *pack, offset int64, e packEntry, depth int, inflate func() ([]byte, error)) (o object, err error) {
	switch e.kind {
	case offsetDelta:
		o, err = s.unpack(p, offset-e.back, depth+1)
	case refDelta:
		o, err = s.load(e.base, depth+1)
	default:
		o.kind = [8]string{1: "commit", 2: "tree", 3: "blob", 4: "tag"}[e.kind]
	}
	if err != nil {
		return o, err
	}
	data, err := inflate()
	if err == nil && e.kind >= offsetDelta {
		data, err = s.patch(o.data, data)
	}
	if o.data = data; err == nil {
		p.remember(offset, o)
	}
	return o, err
}

func (s *Store) inflate(p *pack, offset, size int64) ([]byte, error) {
	z, err := zlib.NewReader(io.NewSectionReader(p.data, offset, 2*size+readCost))
	if err != nil {
		return nil, err
	}
	return s.take(z, size)
}

// patch applies a delta: two sizes, then instructions that copy from base or insert bytes.
func (s *Store) patch(base, delta []byte) ([]byte, error) {
	r := bytes.NewBuffer(delta)
	baseSize, err1 := binary.ReadUvarint(r)
	size, err2 := binary.ReadUvarint(r)
	if err1 != nil || err2 != nil || baseSize != uint64(len(base)) {
		return nil, errCorrupt
	}
	if err := s.charge(int64(size)); err != nil {
		return nil, err
	}
	out := make([]byte, 0, size)
	for r.Len() > 0 {
		piece := deltaPiece(r, base)
		if len(piece) == 0 || uint64(len(out)+len(piece)) > size {
			return nil, errCorrupt
		}
		out = append(out, piece...)
	}
	return out, nil
}

func deltaPiece(r *bytes.Buffer, base []byte) []byte {
	op := r.Next(1)[0]
	if op&0x80 == 0 {
		return r.Next(int(op))
	}
	var fields uint64 // four bytes of offset, then three of length
	for bit := range 7 {
		if op&(1<<bit) != 0 {
			b, err := r.ReadByte()
			if err != nil {
				return nil
			}
			fields |= uint64(b) << (8 * bit)
		}
	}
	from, length := fields&0xffffffff, fields>>32
	if length == 0 {
		length = 0x10000
	}
	if from+length > uint64(len(base)) {
		return nil
	}
	return base[from : from+length]
}
