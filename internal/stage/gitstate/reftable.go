package gitstate

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// The format is described in git's Documentation/technical/reftable.adoc.
const (
	footerTail = 5*8 + 4 // what a footer adds to the header: five positions and a CRC

	recordDeleted  = 0
	recordPlain    = 1 // a ref's id, or a log entry
	recordPeeled   = 2
	recordSymbolic = 3
)

var errReftable = errors.New("malformed reftable")

// A reftable is one file of a stack. Its blocks are read in order; their indexes are not used.
type reftable struct {
	format     gitdata.Format
	data       []byte // without the footer
	headerSize int
	blockSize  int // 0 if blocks are not aligned
	lastUpdate uint64
	logsAt     uint64
	budget     *int // how many more bytes the stack may expand to
}

func parseReftable(data []byte, f gitdata.Format, budget *int) (*reftable, error) {
	t := &reftable{format: f, headerSize: 24, budget: budget}
	hashID := "sha1"
	if len(data) >= 28 && data[4] == 2 {
		t.headerSize, hashID = 28, string(data[24:28])
	}
	if len(data) < 2*t.headerSize+footerTail || string(data[:4]) != "REFT" || data[4] < 1 || data[4] > 2 || hashID != reftableID(f) {
		return nil, errReftable
	}
	t.data = data[:len(data)-t.headerSize-footerTail]
	footer, crc := data[len(t.data):len(data)-4], binary.BigEndian.Uint32(data[len(data)-4:])
	if !bytes.HasPrefix(footer, data[:t.headerSize]) || crc32.ChecksumIEEE(footer) != crc {
		return nil, errReftable
	}
	t.blockSize, t.lastUpdate = uint24(data[5:]), binary.BigEndian.Uint64(data[16:])
	t.logsAt = binary.BigEndian.Uint64(footer[t.headerSize+3*8:])
	if t.logsAt >= uint64(len(t.data)) {
		return nil, errReftable
	}
	return t, nil
}

func reftableID(f gitdata.Format) string {
	if f == gitdata.SHA256 {
		return "s256"
	}
	return "sha1"
}

func uint24(b []byte) int { return int(b[0])<<16 | int(b[1])<<8 | int(b[2]) }

// blockAt returns a block's type, where its records start and where it ends once
// inflated. The first block is at 0, and includes the file's header. Past the last, kind is 0.
func (t *reftable) blockAt(offset int) (kind byte, start, end int) {
	head := max(offset, t.headerSize)
	if head+4 > len(t.data) {
		return 0, 0, 0
	}
	return t.data[head], head + 4, offset + uint24(t.data[head+1:])
}

// refs calls each with every ref record. The value of a deleted ref is "".
func (t *reftable) refs(each func(name, value string)) error {
	r := recordReader{budget: t.budget}
	for offset := 0; ; {
		kind, start, end := t.blockAt(offset)
		if kind != 'r' {
			return t.checkSectionEnd(offset, kind, "iog")
		}
		if end < start || end > len(t.data) {
			return errReftable
		}
		for r.startBlock(t.data[start:end]); r.more(); {
			kind := r.nextKey()
			each(string(r.key), r.refValue(kind, t.format))
		}
		if r.failed {
			return errReftable
		}
		if end < len(t.data) && t.data[end] == 0 { // padding
			end = max(end, offset+t.blockSize)
		}
		offset = end
	}
}

// checkSectionEnd checks that the file ends at offset, or goes on with one of some kinds of block.
func (t *reftable) checkSectionEnd(offset int, kind byte, kinds string) error {
	if max(offset, t.headerSize) < len(t.data) && strings.IndexByte(kinds, kind) < 0 {
		return errReftable
	}
	return nil
}

// logs calls each with every log record. The entry of a deleted record is nil.
func (t *reftable) logs(each func(name string, update uint64, entry *logEntry)) error {
	r := recordReader{budget: t.budget}
	for offset := int(t.logsAt); ; {
		kind, start, end := t.blockAt(offset)
		if kind != 'g' && offset == 0 { // the table has no logs
			return nil
		} else if kind != 'g' {
			return t.checkSectionEnd(offset, kind, "i")
		}
		block, used, err := t.inflateBlock(start, end-start)
		if err != nil {
			return err
		}
		for r.startBlock(block); r.more(); {
			kind := r.nextKey()
			name, reversed, _ := bytes.Cut(r.key, []byte{0})
			if len(reversed) != 8 {
				return errReftable
			}
			each(string(name), ^binary.BigEndian.Uint64(reversed), r.logValue(kind, t.format))
		}
		if r.failed {
			return errReftable
		}
		offset = start + used
	}
}

func (t *reftable) inflateBlock(start, size int) (block []byte, used int, err error) {
	*t.budget -= max(size, gitdata.ReadCost)
	if size < 0 || *t.budget < 0 {
		return nil, 0, errReftable
	}
	source := bytes.NewReader(t.data[start:])
	z, err := zlib.NewReader(source)
	if err != nil {
		return nil, 0, errReftable
	}
	block = make([]byte, size)
	_, err = io.ReadFull(z, block)
	if err != nil || gitdata.ExpectEnd(z) != nil {
		return nil, 0, errReftable
	}
	return block, len(t.data) - start - source.Len(), nil
}

// A recordReader reads the records of one section. After a failure it returns zero values.
type recordReader struct {
	rest   []byte // of the block's records
	key    []byte
	first  bool // the next record is its block's first
	failed bool
	budget *int
}

// startBlock takes a block's records and the list of restart points that follows them.
func (r *recordReader) startBlock(block []byte) {
	end := len(block) - 2
	if end >= 0 {
		end -= 3 * int(binary.BigEndian.Uint16(block[end:]))
	}
	r.rest, r.first, r.failed = block[:max(end, 0)], true, r.failed || end < 0
}

func (r *recordReader) more() bool { return !r.failed && len(r.rest) > 0 }

func (r *recordReader) take(n int64) []byte {
	if n > int64(len(r.rest)) {
		r.failed = true
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *recordReader) number() int64 {
	value, n := gitdata.OffsetVarint(r.rest)
	r.rest, r.failed = r.rest[n:], r.failed || n == 0
	return value
}

func (r *recordReader) text() string { return string(r.take(r.number())) }

func (r *recordReader) id(f gitdata.Format) string { return hex.EncodeToString(r.take(int64(f))) }

// nextKey reads a key, which shares its start with the one before, and returns the record's type.
func (r *recordReader) nextKey() (kind int64) {
	shared, sizeAndKind := r.number(), r.number()
	suffix := r.take(sizeAndKind >> 3)
	if shared > int64(len(r.key)) || r.first && shared > 0 || bytes.Compare(suffix, r.key[shared:]) <= 0 {
		r.failed = true
		return recordDeleted
	}
	r.key, r.first = append(r.key[:shared], suffix...), false
	*r.budget -= len(r.key) + 64
	r.failed = r.failed || *r.budget < 0
	return sizeAndKind & 7
}

func (r *recordReader) refValue(kind int64, f gitdata.Format) (value string) {
	r.number() // the update that set it
	switch kind {
	case recordDeleted:
	case recordPlain:
		value = r.id(f)
	case recordPeeled:
		value = r.id(f)
		r.take(int64(f))
	case recordSymbolic:
		value = "ref: " + r.text()
	default:
		r.failed = true
	}
	return value
}

func (r *recordReader) logValue(kind int64, f gitdata.Format) *logEntry {
	if kind != recordPlain {
		r.failed = r.failed || kind != recordDeleted
		return nil
	}
	e := &logEntry{from: r.id(f), to: r.id(f), name: r.text(), email: r.text(), time: r.number()}
	// The specification says minutes, but git stores the digits of the zone as a number.
	zone := r.take(2)
	if len(zone) == 2 {
		e.zone = int16(binary.BigEndian.Uint16(zone))
	}
	e.message = strings.TrimSuffix(r.text(), "\n")
	return e
}
