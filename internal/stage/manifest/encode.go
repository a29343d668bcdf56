package manifest

import (
	"encoding/binary"
	"errors"

	"github.com/cordon-run/cordon/internal/stage/content"
)

// A Codec writes values or reads them back, so that one function can describe a layout for both.
type Codec struct {
	out     []byte
	in      string
	reading bool
	failed  bool
}

// ErrMalformed means that encoded data ends too soon.
var ErrMalformed = errors.New("a list of files is malformed")

// Reader returns a Codec that reads data. The zero Codec writes.
func Reader(data []byte) *Codec { return &Codec{in: string(data), reading: true} }

// Bytes returns what was written.
func (c *Codec) Bytes() []byte { return c.out }

// More reports whether there is more to read.
func (c *Codec) More() bool { return c.in != "" && !c.failed }

// Err reports whether all that was read was there.
func (c *Codec) Err() error {
	if c.failed {
		return ErrMalformed
	}
	return nil
}

func (c *Codec) take(n uint64) string {
	if n > uint64(len(c.in)) {
		c.failed, n = true, 0
	}
	taken := c.in[:n]
	c.in = c.in[n:]
	return taken
}

// Number codes an integer.
func Number[T ~uint8 | ~uint32 | ~uint64 | ~int | ~int64](c *Codec, n *T) {
	if !c.reading {
		c.out = binary.AppendUvarint(c.out, uint64(*n))
		return
	}
	if c.in != "" && c.in[0] < 0x80 {
		*n, c.in = T(c.in[0]), c.in[1:]
		return
	}
	value, size := binary.Uvarint([]byte(c.in[:min(len(c.in), binary.MaxVarintLen64)]))
	if size <= 0 {
		c.failed = true
		return
	}
	*n, c.in = T(value), c.in[size:]
}

// Bool codes a truth value.
func (c *Codec) Bool(b *bool) {
	var n uint8
	if *b {
		n = 1
	}
	Number(c, &n)
	if c.reading {
		*b = n != 0
	}
}

// String codes any bytes.
func (c *Codec) String(s *string) {
	size := uint64(len(*s))
	Number(c, &size)
	if c.reading {
		*s = c.take(size)
	} else {
		c.out = append(c.out, *s...)
	}
}

// Digest codes a digest.
func (c *Codec) Digest(d *content.Digest) {
	if c.reading {
		copy(d[:], c.take(uint64(len(d))))
	} else {
		c.out = append(c.out, d[:]...)
	}
}

// Node codes a node.
func (c *Codec) Node(n *Node) {
	Number(c, &n.Type)
	Number(c, &n.Flags)
	Number(c, &n.Mode)
	switch n.Type {
	case File:
		Number(c, &n.Size)
		Number(c, &n.Mtime)
		Number(c, &n.Group)
		c.Digest(&n.Digest)
		if n.Is(Unread) {
			Number(c, &n.Seen)
		}
	case Link:
		c.String(&n.Target)
	}
}

// Stamped codes a whole manifest with its stamps.
func (c *Codec) Stamped(m *Manifest) {
	count := len(*m)
	Number(c, &count)
	if c.reading {
		if uint64(count) > uint64(len(c.in)) {
			c.failed, count = true, 0
		}
		*m = make(Manifest, count)
	} else {
		c.out = append(make([]byte, 0, len(c.out)+count*128), c.out...)
	}
	for i := range *m {
		e := &(*m)[i]
		c.String(&e.Path)
		c.Node(&e.Node)
		Number(c, &e.Stamp.Inode)
		Number(c, &e.Stamp.Ctime)
		Number(c, &e.Stamp.Mtime)
		Number(c, &e.Stamp.Size)
		c.Bool(&e.Unsure)
		c.Bool(&e.Touched)
	}
}
