package gitdata

import (
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"
)

// A packWriter writes a set of objects as one pack. It makes no new deltas, but
// keeps those whose base is in the set. It compresses everything afresh, so no
// unchecked byte of the source gets into the result.
type packWriter struct {
	store    *Store
	objects  map[string]*packedObject
	bySource map[location]*packedObject // under each of their packed copies
	zlib     *zlib.Writer
	out      packOutput
	checksum []byte // once it is written
}

type packedObject struct {
	id      string
	source  location // its first packed copy, if it has one
	started bool
	offset  int64 // in the new pack; 0 until it is written
	depth   int   // of its chain of deltas
	crc     uint32
}

// packOutput keeps the sums and the count of what is written.
type packOutput struct {
	w    io.Writer
	sum  hash.Hash
	crc  uint32
	size int64
}

func (o *packOutput) Write(data []byte) (int, error) {
	o.sum.Write(data)
	o.crc = crc32.Update(o.crc, crc32.IEEETable, data)
	o.size += int64(len(data))
	return o.w.Write(data)
}

func (s *Store) newPackWriter(ids []string) *packWriter {
	p := &packWriter{store: s, objects: map[string]*packedObject{}, bySource: map[location]*packedObject{}, zlib: zlib.NewWriter(nil)}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		o := &packedObject{id: id}
		p.objects[id] = o
		for at := range s.copies(id) {
			if at.pack != nil {
				p.bySource[at] = o
				o.source = cmp.Or(o.source, at)
			}
		}
	}
	return p
}

// inSourceOrder lists the objects as their packs do, which keeps each delta's base in the cache.
func (p *packWriter) inSourceOrder() []*packedObject {
	rank := map[*pack]int{nil: math.MaxInt}
	for i, source := range slices.Concat(p.store.packs...) {
		rank[source] = i
	}
	return slices.SortedFunc(maps.Values(p.objects), func(a, b *packedObject) int {
		return cmp.Or(cmp.Compare(rank[a.source.pack], rank[b.source.pack]), cmp.Compare(a.source.offset, b.source.offset), cmp.Compare(a.id, b.id))
	})
}

func (p *packWriter) write(w io.Writer) error {
	p.out = packOutput{w: w, sum: p.store.format.newChecksum()}
	_, err := p.out.Write(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(p.objects))))
	for _, o := range p.inSourceOrder() {
		if err == nil {
			err = p.writeObject(o, 0)
		}
	}
	if err != nil {
		return err
	}
	p.checksum = p.out.sum.Sum(nil)
	_, err = w.Write(p.checksum)
	return err
}

// writeObject writes o, after its base. waiting counts the deltas that wait for it.
func (p *packWriter) writeObject(o *packedObject, waiting int) error {
	if o.started {
		return nil
	}
	o.started = true
	base, e := p.baseOf(o)
	if base == nil || waiting >= maxDeltaDepth {
		return p.writeWhole(o)
	}
	err := p.writeObject(base, waiting+1)
	if err != nil {
		return err
	}
	// The base is still unwritten if two packs each store one object as a delta of the other.
	if base.offset == 0 || base.depth >= maxDeltaDepth {
		return p.writeWhole(o)
	}
	delta, ok := p.checkedDelta(o, base, e)
	if !ok {
		return p.writeWhole(o)
	}
	o.depth = base.depth + 1
	header := AppendOffsetVarint(entryHeader(offsetDelta, int64(len(delta))), uint64(p.out.size-base.offset))
	return p.writeEntry(o, header, object{size: int64(len(delta)), data: delta})
}

// baseOf returns the object in the set of which o is stored as a delta, if any.
func (p *packWriter) baseOf(o *packedObject) (*packedObject, packEntry) {
	if o.source.pack == nil {
		return nil, packEntry{}
	}
	e, err := o.source.pack.entryAt(o.source.offset)
	switch {
	case err == nil && e.kind == offsetDelta:
		return p.bySource[location{pack: o.source.pack, offset: o.source.offset - e.back}], e
	case err == nil && e.kind == refDelta:
		return p.objects[e.base], e
	}
	return nil, e
}

// checkedDelta returns o's stored delta, if applying it to base does give o.
func (p *packWriter) checkedDelta(o, base *packedObject, e packEntry) ([]byte, bool) {
	s := p.store
	from, err := s.readUpTo(base.id, maxDeltaSize)
	if err != nil {
		return nil, false
	}
	delta, err := s.inflateDelta(o.source, e)
	if err != nil {
		return nil, false
	}
	data, err := s.patch(from.data, delta)
	result := object{kind: from.kind, size: int64(len(data)), data: data}
	if err != nil || s.format.idOf(result) != o.id {
		return nil, false
	}
	s.bases.put(o.source, result)
	return delta, true
}

func (p *packWriter) writeWhole(o *packedObject) error {
	content, err := p.store.verify(o.id)
	if err != nil {
		return err
	}
	return p.writeEntry(o, entryHeader(byte(slices.Index(packKinds[:], content.kind)), content.size), content)
}

func (p *packWriter) writeEntry(o *packedObject, header []byte, content object) error {
	o.offset, p.out.crc = p.out.size, 0
	_, err := p.out.Write(header)
	if err != nil {
		return err
	}
	p.zlib.Reset(&p.out)
	err = errors.Join(p.store.copyObject(p.zlib, o.id, content), p.zlib.Close())
	o.crc = p.out.crc
	return err
}

func entryHeader(kind byte, size int64) []byte {
	first := kind<<4 | byte(size&15)
	if size < 16 {
		return []byte{first}
	}
	return binary.AppendUvarint([]byte{first | 0x80}, uint64(size>>4))
}

// index returns the version 2 index of the pack that was written.
func (p *packWriter) index() []byte {
	var counts [256]uint32
	var ids, crcs, offsets, large []byte
	for _, id := range slices.Sorted(maps.Keys(p.objects)) {
		o := p.objects[id]
		ids = AppendID(ids, id)
		counts[ids[len(ids)-int(p.store.format)]]++
		crcs = binary.BigEndian.AppendUint32(crcs, o.crc)
		if o.offset < largeOffset {
			offsets = binary.BigEndian.AppendUint32(offsets, uint32(o.offset))
		} else {
			offsets = binary.BigEndian.AppendUint32(offsets, largeOffset|uint32(len(large)/8))
			large = binary.BigEndian.AppendUint64(large, uint64(o.offset))
		}
	}
	head, total := []byte(indexMagic), uint32(0)
	for _, count := range counts {
		total += count
		head = binary.BigEndian.AppendUint32(head, total)
	}
	return p.store.format.AppendChecksum(slices.Concat(head, ids, crcs, offsets, large, p.checksum))
}
