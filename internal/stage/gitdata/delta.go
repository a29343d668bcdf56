package gitdata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
)

const (
	maxDeltaDepth  = 4095      // the most that git pack-objects allows
	maxDeltaSize   = 512 << 20 // of a delta, its base or its result: git's default core.bigFileThreshold
	maxCachedBytes = 48 << 20  // in each half of a baseCache
)

// resolve makes an object of a pack entry. It inflates last, or a chain would hold all its deltas at once.
func (s *Store) resolve(at location, e packEntry, depth int, inflate func() ([]byte, error)) (o object, err error) {
	o.kind = packKinds[e.kind]
	if e.kind >= offsetDelta {
		o, err = s.loadBase(at, e, depth+1)
	}
	if err != nil {
		return o, err
	}
	data, err := inflate()
	if err == nil && e.kind >= offsetDelta {
		data, err = s.patch(o.data, data)
	}
	if err != nil {
		return o, err
	}
	o.data, o.size = data, int64(len(data))
	s.bases.put(at, o)
	return o, nil
}

// loadBase reads the object that a delta applies to. It tries one copy only:
// trying several at each step of a chain would take exponential time.
func (s *Store) loadBase(at location, e packEntry, depth int) (object, error) {
	if depth > maxDeltaDepth {
		return object{}, ErrCorrupt
	}
	if e.kind == offsetDelta {
		return s.load(location{pack: at.pack, offset: at.offset - e.back}, maxDeltaSize, depth)
	}
	raw, _ := hex.DecodeString(e.base)
	offset, ok := at.pack.find(raw)
	if ok {
		return s.load(location{pack: at.pack, offset: offset}, maxDeltaSize, depth)
	}
	for elsewhere := range s.copies(e.base) {
		return s.load(elsewhere, maxDeltaSize, depth)
	}
	return object{}, ErrMissing
}

func (s *Store) inflateDelta(at location, e packEntry) ([]byte, error) {
	err := s.startEntry(at, e)
	if err != nil {
		return nil, err
	}
	return s.take(&s.inflater, e.size, maxDeltaSize)
}

// patch applies a delta: two sizes, then instructions that copy from base or insert bytes.
func (s *Store) patch(base, delta []byte) ([]byte, error) {
	r := bytes.NewBuffer(delta)
	baseSize, err1 := binary.ReadUvarint(r)
	size, err2 := binary.ReadUvarint(r)
	if err1 != nil || err2 != nil || baseSize != uint64(len(base)) {
		return nil, ErrCorrupt
	}
	if size > maxDeltaSize {
		return nil, errTooLarge
	}
	err := s.charge(int64(size))
	if err != nil {
		return nil, err
	}
	out := make([]byte, 0, min(size, uint64(len(base)+len(delta))))
	for r.Len() > 0 {
		piece := deltaPiece(r, base)
		if len(piece) == 0 || uint64(len(out)+len(piece)) > size {
			return nil, ErrCorrupt
		}
		out = append(out, piece...)
	}
	if uint64(len(out)) != size {
		return nil, ErrCorrupt
	}
	return out, nil
}

func deltaPiece(r *bytes.Buffer, base []byte) []byte {
	op := r.Next(1)[0]
	if op&0x80 == 0 {
		if int(op) > r.Len() {
			return nil
		}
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

// A baseCache keeps unpacked objects for the deltas that build on them. When
// its newer half is full, the older half is dropped.
type baseCache struct {
	newer, older map[location]object
	size         int64 // of newer
}

func (c *baseCache) get(at location) (object, bool) {
	o, ok := c.newer[at]
	if ok {
		return o, true
	}
	o, ok = c.older[at]
	if ok {
		c.put(at, o)
	}
	return o, ok
}

func (c *baseCache) put(at location, o object) {
	cost := o.size + 128
	if c.newer == nil || c.size+cost > maxCachedBytes {
		c.older, c.newer, c.size = c.newer, map[location]object{}, 0
	}
	c.newer[at] = o
	c.size += cost
}
