package gitstate

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// MaxIndexSize is the largest index that callers should read.
const MaxIndexSize = 512 << 20

var errIndex = errors.New("not a git index of version 2, 3 or 4")

// Index is what an index says, leaving out the file times and sizes that git caches in it.
type Index struct {
	Meaning string // equal for two indexes that stage the same content
	Tree    string // the id of the tree it would commit, if git has cached that
	Split   bool   // some of its entries are in a shared index
}

// ParseIndex reads an index. If each is not nil it is called with every path.
func ParseIndex(data []byte, f gitdata.Format, each func(path []byte)) (Index, error) {
	return parseIndex(data, f, func(path, _ []byte) {
		if each != nil {
			each(path)
		}
	})
}

func parseIndex(data []byte, f gitdata.Format, each func(path, facts []byte)) (Index, error) {
	if len(data) < 12+int(f) || string(data[:4]) != "DIRC" {
		return Index{}, errIndex
	}
	r := indexReader{rest: data[12 : len(data)-int(f)], version: binary.BigEndian.Uint32(data[4:]), id: int(f)}
	if r.version < 2 || r.version > 4 {
		return Index{}, errIndex
	}
	sum := sha256.New()
	for range binary.BigEndian.Uint32(data[8:]) {
		facts, ok := r.entry()
		if !ok {
			return Index{}, errIndex
		}
		sum.Write(facts)
		each(r.path, facts)
	}
	var index Index
	for len(r.rest) >= 8 {
		size := int64(binary.BigEndian.Uint32(r.rest[4:]))
		if size > int64(len(r.rest)-8) {
			return Index{}, errIndex
		}
		switch body := r.rest[8 : 8+size]; string(r.rest[:4]) {
		case "link": // a split index keeps most of its entries in the file named here
			sum.Write(body)
			index.Split = true
		case "TREE":
			if head, id, ok := bytes.Cut(body, []byte("\n")); ok && !bytes.Contains(head, []byte("-")) && len(id) >= r.id {
				index.Tree = hex.EncodeToString(id[:r.id])
			}
		}
		r.rest = r.rest[8+size:]
	}
	index.Meaning = hex.EncodeToString(sum.Sum(nil))
	return index, nil
}

type indexReader struct {
	rest, path, facts []byte
	version           uint32
	id                int
}

// entry consumes one entry and returns its mode, id, flags and path.
func (r *indexReader) entry() ([]byte, bool) {
	const idAt, extended = statSize, 0x40
	e, at := r.rest, idAt+r.id+2
	if len(e) < at+2 {
		return nil, false
	}
	flags := e[at-2]
	r.facts = append(append(r.facts[:0], e[modeAt:modeAt+4]...), e[idAt:idAt+r.id]...)
	r.facts = append(r.facts, flags&0xf0)
	if flags&extended != 0 {
		r.facts = append(r.facts, e[at:at+2]...)
		at += 2
	}
	keep := 0
	if r.version == 4 {
		strip, n := gitdata.OffsetVarint(e[at:])
		if n == 0 || strip > int64(len(r.path)) {
			return nil, false
		}
		keep, at = len(r.path)-int(strip), at+n
	}
	name, _, ok := bytes.Cut(e[at:], []byte{0})
	end := at + len(name) + 1
	if r.version < 4 {
		end = (end + 7) &^ 7
	}
	if !ok || end > len(e) || keep+len(name) > gitdata.MaxPath {
		return nil, false
	}
	r.path, r.rest = append(r.path[:keep], name...), e[end:]
	r.facts = append(append(r.facts, r.path...), 0)
	return r.facts, true
}

// Stat is what git caches of a file, to tell that it is unchanged without reading it.
type Stat struct {
	Ctime, Mtime               int64 // in nanoseconds
	Dev, Inode, UID, GID, Size uint32
}

// RefreshIndex returns a copy of index with new stat data. It calls now for each
// stage 0 entry, which gets the returned data if now reports true. The path is
// valid only during the call. A split or malformed index comes back unchanged.
func RefreshIndex(index []byte, f gitdata.Format, now func(path []byte, cached Stat) (Stat, bool)) []byte {
	out, changed := bytes.Clone(index), false
	extensions, err := scanIndex(out, f, func(head []byte, flags uint32, path []byte) {
		if flags&flagStage != 0 || len(path) == 0 { // a split index has entries without a path
			return
		}
		cached := parseStat(head)
		fresh, ok := now(path, cached)
		if ok && fresh != cached {
			fresh.put(head)
			changed = true
		}
	})
	if _, split := extensions["link"]; split || err != nil || !changed {
		return index
	}
	// No entry has moved or changed its meaning, so every extension is still valid.
	end := len(out) - int(f)
	if len(bytes.Trim(out[end:], "\x00")) == 0 { // index.skipHash
		return out
	}
	return f.AppendChecksum(out[:end])
}

func parseStat(head []byte) Stat {
	word := func(n int) uint32 { return binary.BigEndian.Uint32(head[4*n:]) }
	return Stat{
		Ctime: int64(word(0))*1e9 + int64(word(1)), Mtime: int64(word(2))*1e9 + int64(word(3)),
		Dev: word(4), Inode: word(5), UID: word(7), GID: word(8), Size: word(9),
	}
}

func (s Stat) put(head []byte) {
	mode := binary.BigEndian.Uint32(head[modeAt:])
	for n, word := range [...]uint32{
		uint32(s.Ctime / 1e9), uint32(s.Ctime % 1e9), uint32(s.Mtime / 1e9), uint32(s.Mtime % 1e9),
		s.Dev, s.Inode, mode, s.UID, s.GID, s.Size,
	} {
		binary.BigEndian.PutUint32(head[4*n:], word)
	}
}
