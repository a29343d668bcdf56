package gitdata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
)

// Cached is an index entry with what git last saw of the file. Its numbers are cut to 32 bits.
type Cached struct {
	File
	Path         string
	Ctime, Mtime int64
	Inode, Size  uint32

	flags string // its stage, and marks such as intent to add
	stat  string
}

var errPartial = errors.New("it is a split or sparse index")

// ReadEntries returns all that an index lists, in order.
func ReadEntries(data []byte, f Format) ([]Cached, error) {
	index, err := ParseIndex(data, f, nil)
	if err != nil {
		return nil, err
	} else if index.Split {
		return nil, errPartial
	}
	r := indexReader{rest: data[12 : len(data)-int(f)], version: binary.BigEndian.Uint32(data[4:]), id: int(f)}
	entries := make([]Cached, binary.BigEndian.Uint32(data[8:]))
	for i := range entries {
		raw := r.rest
		word := func(n int) uint32 { return binary.BigEndian.Uint32(raw[4*n:]) }
		facts, _ := r.entry()
		entries[i] = Cached{
			File: File{word(6), hex.EncodeToString(raw[40 : 40+f])}, Path: string(r.path),
			Ctime: int64(word(0))*1e9 + int64(word(1)), Mtime: int64(word(2))*1e9 + int64(word(3)), Inode: word(5), Size: word(9),
			flags: string(facts[4+int(f) : len(facts)-len(r.path)-1]), stat: string(raw[:40]),
		}
		if entries[i].Mode&0o170000 == 0o040000 {
			return nil, errPartial
		}
	}
	return entries, nil
}

// EntriesOf returns the entries of an index that stages exactly files.
func EntriesOf(files map[string]File) (entries []Cached) {
	for path, file := range files {
		entries = append(entries, Cached{File: file, Path: path, flags: "\x00"})
	}
	return entries
}

// MergeIndexes returns an index with the changes of both sides. Where both have
// changed a path differently, ours stands if yields says so, and otherwise it fails.
func MergeIndexes(base, ours, theirs []Cached, f Format, yields func(path string) bool) ([]byte, error) {
	was, merged, other := byPath(base), byPath(ours), byPath(theirs)
	same := func(a, b []Cached) bool {
		return slices.EqualFunc(a, b, func(a, b Cached) bool { return a.File == b.File && a.flags == b.flags })
	}
	either := maps.Clone(was)
	maps.Copy(either, other)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		switch {
		case same(other[path], was[path]), same(other[path], merged[path]):
		case same(merged[path], was[path]):
			merged[path] = other[path]
			for i := range merged[path] {
				merged[path][i].stat = "" // it describes another file, so git must look again
			}
		case !yields(path):
			return nil, fmt.Errorf("both versions stage %q, differently", path)
		}
	}
	var entries []Cached
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		for dir := path.Dir(name); len(dir) > 1 || dir != "." && dir != "/"; dir = path.Dir(dir) {
			if len(merged[dir]) > 0 && len(merged[name]) > 0 {
				return nil, fmt.Errorf("one version stages %q as a file, the other as a folder", dir)
			}
		}
		entries = append(entries, merged[name]...)
	}
	return encodeIndex(entries, f), nil
}

func byPath(entries []Cached) map[string][]Cached {
	paths := make(map[string][]Cached, len(entries))
	for _, e := range entries {
		paths[e.Path] = append(paths[e.Path], e)
	}
	return paths
}

// encodeIndex writes no extensions: they are caches, which git rebuilds.
func encodeIndex(entries []Cached, f Format) []byte {
	out := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x02"), uint32(len(entries)))
	for _, e := range entries {
		var stat [40]byte
		copy(stat[:], e.stat)
		binary.BigEndian.PutUint32(stat[24:], e.Mode)
		start := len(out)
		out, _ = hex.AppendDecode(append(out, stat[:]...), []byte(e.ID))
		out = binary.BigEndian.AppendUint16(out, uint16(e.flags[0])<<8|uint16(min(len(e.Path), 0xfff)))
		if len(e.flags) > 1 {
			out[7] = 3 // the first version with extended flags
		}
		out = append(append(out, e.flags[1:]...), e.Path...)
		out = append(out, bytes.Repeat([]byte{0}, 8-(len(out)-start)%8)...)
	}
	sum := f.NewHash("", 0)
	sum.Reset()
	sum.Write(out)
	return sum.Sum(out)
}
