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
)

type pack struct {
	index, data *os.File
	count, id   int64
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
	return &pack{index, data, int64(binary.BigEndian.Uint32(head[idsAt-4:])), int64(format)}, nil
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

func (s *Store) unpack(p *pack, offset int64, depth int) (object, error) {
	var head [64]byte
	if n, _ := p.data.ReadAt(head[:], offset); n == 0 || depth > maxDeltaDepth {
		return object{}, errCorrupt
	}
	kind, size, at := head[0]>>4&7, int64(head[0]&15), 1
	if head[0]&0x80 != 0 {
		high, n := binary.Uvarint(head[1:8])
		if n <= 0 {
			return object{}, errCorrupt
		}
		size, at = size|int64(high)<<4, 1+n
	}
	base := object{kind: [8]string{1: "commit", 2: "tree", 3: "blob", 4: "tag"}[kind]}
	var err error
	switch kind {
	case offsetDelta:
		back, n := offsetVarint(head[at:])
		at += n
		base, err = s.unpack(p, offset-back, depth+1)
	case refDelta:
		base, err = s.load(hex.EncodeToString(head[at:at+int(p.id)]), depth+1)
		at += int(p.id)
	}
	if err != nil {
		return object{}, err
	}
	data, err := s.inflate(p, offset+int64(at), size)
	if err == nil && kind >= offsetDelta {
		data, err = s.patch(base.data, data)
	}
	return object{base.kind, data}, err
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
