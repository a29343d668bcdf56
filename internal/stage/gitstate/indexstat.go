package gitstate

import (
	"bytes"
	"encoding/binary"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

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
