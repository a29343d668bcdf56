package content

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
)

// A pack is contents end to end, then a row for each in the order of their
// digests, then the number of rows and their checksum. A row is a digest, an
// offset, a size and the content's checksum.
const (
	rowSize    = len(Digest{}) + 8 + 4 + 4
	footerSize = 4 + 4
	packSuffix = ".pack"
	tempSuffix = ".tmp"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A span is where a content lies in a pack.
type span struct {
	offset    int64
	size, sum uint32
}

// read reuses buf if that is large enough.
func (at span) read(f *os.File, buf []byte) ([]byte, error) {
	data := slices.Grow(buf[:0], int(at.size))[:at.size]
	if _, err := f.ReadAt(data, at.offset); err != nil {
		return nil, err
	}
	if crc32.Checksum(data, castagnoli) != at.sum {
		return nil, fmt.Errorf("read %q: %w", f.Name(), ErrDamaged)
	}
	return data, nil
}

type pack struct {
	file *os.File
	rows []byte
}

func openPack(path string) (*pack, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	rows, err := readRows(f)
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("read %q: %w", path, err)
	}
	return &pack{f, rows}, nil
}

func readRows(f *os.File) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var footer [footerSize]byte
	end := info.Size() - footerSize
	if _, err := f.ReadAt(footer[:], end); err != nil {
		return nil, ErrDamaged
	}
	size := int64(binary.BigEndian.Uint32(footer[:])) * int64(rowSize)
	if size > end {
		return nil, ErrDamaged
	}
	rows, err := span{end - size, uint32(size), binary.BigEndian.Uint32(footer[4:])}.read(f, nil)
	p := pack{rows: rows}
	for i := range p.count() {
		if _, at := p.row(i); at.size > MaxPacked || at.offset < 0 || at.offset > end-size-int64(at.size) {
			return nil, ErrDamaged
		}
	}
	return rows, err
}

func (p *pack) count() int { return len(p.rows) / rowSize }

func (p *pack) row(i int) (Digest, span) {
	row := p.rows[i*rowSize:]
	rest := row[len(Digest{}):]
	return Digest(row), span{int64(binary.BigEndian.Uint64(rest)), binary.BigEndian.Uint32(rest[8:]), binary.BigEndian.Uint32(rest[12:])}
}

func (p *pack) find(d Digest) (span, bool) {
	i, found := sort.Find(p.count(), func(i int) int { return bytes.Compare(d[:], p.rows[i*rowSize:][:len(d)]) })
	if !found {
		return span{}, false
	}
	_, at := p.row(i)
	return at, true
}

// A packWriter is a pack that has no rows yet.
type packWriter struct {
	file  *os.File
	out   *bufio.Writer
	spans map[Digest]span
	size  int64
}

func newPackWriter(dir string) (*packWriter, error) {
	f, err := createTemp(dir)
	if err != nil {
		return nil, err
	}
	return &packWriter{file: f, out: bufio.NewWriterSize(f, 256<<10), spans: map[Digest]span{}}, nil
}

func createTemp(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, rand.Text()+tempSuffix), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

func (w *packWriter) add(d Digest, data []byte, sum uint32) error {
	if _, err := w.out.Write(data); err != nil {
		return err
	}
	w.spans[d] = span{w.size, uint32(len(data)), sum}
	w.size += int64(len(data))
	return nil
}

// finish gives the pack its rows and a name in dir. If that fails, nothing is left of it.
func (w *packWriter) finish(dir string, durable bool) (name string, p *pack, err error) {
	rows := make([]byte, 0, len(w.spans)*rowSize+footerSize)
	for _, d := range slices.SortedFunc(maps.Keys(w.spans), func(a, b Digest) int { return bytes.Compare(a[:], b[:]) }) {
		at := w.spans[d]
		rows = binary.BigEndian.AppendUint64(append(rows, d[:]...), uint64(at.offset))
		rows = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(rows, at.size), at.sum)
	}
	_, err = w.out.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(rows, uint32(len(w.spans))), crc32.Checksum(rows, castagnoli)))
	if err == nil {
		err = w.out.Flush()
	}
	if err == nil && durable {
		err = w.file.Sync()
	}
	name = rand.Text() + packSuffix
	if err == nil {
		err = os.Rename(w.file.Name(), filepath.Join(dir, name))
	}
	if err != nil {
		return "", nil, errors.Join(err, w.abandon())
	}
	return name, &pack{w.file, rows}, nil
}

func (w *packWriter) abandon() error { return errors.Join(os.Remove(w.file.Name()), w.file.Close()) }
