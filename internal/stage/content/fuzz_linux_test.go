package content

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// The rows get a footer that fits them, or hardly any input would get past its checksum.
func FuzzPackRows(f *testing.F) {
	s := newStore(f)
	put(f, s, []byte("content"))
	must(f, s.Flush())
	_, whole := onlyPack(f, s)
	f.Add(whole[:len("content")], whole[len("content"):len(whole)-footerSize])
	f.Add([]byte{}, slices.Repeat([]byte{0xff}, rowSize))
	path := filepath.Join(f.TempDir(), "pack")
	f.Fuzz(func(t *testing.T, body, rows []byte) {
		rows = rows[:len(rows)/rowSize*rowSize]
		data := binary.BigEndian.AppendUint32(slices.Concat(body, rows), uint32(len(rows)/rowSize))
		must(t, os.WriteFile(path, binary.BigEndian.AppendUint32(data, crc32.Checksum(rows, castagnoli)), 0o600))
		p, err := openPack(path)
		if errors.Is(err, ErrDamaged) {
			return
		}
		must(t, err)
		defer p.file.Close()
		for i := range p.count() {
			d, _ := p.row(i)
			at, _ := p.find(d)
			got, err := at.read(p.file, nil)
			if len(got) > len(body) || err != nil && !errors.Is(err, ErrDamaged) {
				t.Fatalf("row %d gives %d bytes of %d: %v", i, len(got), len(body), err)
			}
		}
	})
}
