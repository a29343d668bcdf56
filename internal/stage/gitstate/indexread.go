package gitstate

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// The layout of an index entry, from git's gitformat-index(5).
const (
	statSize = 40 // ten numbers, of which the mode is the seventh
	modeAt   = 24

	// An entry's flags are kept as one number: its extended flags, then the 16 bits that all entries have.
	flagNameLength   = 0xfff
	flagStage        = 0x3000
	flagExtended     = 0x4000
	flagAssumeValid  = 0x8000
	flagIntentToAdd  = 0x2000 << 16
	flagSkipWorktree = 0x4000 << 16
	flagMarks        = flagAssumeValid | flagIntentToAdd | flagSkipWorktree
)

// A stagedEntry is one stage of one path in an index.
type stagedEntry struct {
	path  string
	head  []byte // its stat data and id, as stored
	mode  uint32
	flags uint32 // its stage and marks
}

func (e stagedEntry) stage() uint32 { return e.flags & flagStage >> 12 }

func compareEntries(a, b stagedEntry) int {
	if order := strings.Compare(a.path, b.path); order != 0 {
		return order
	}
	return cmp.Compare(a.stage(), b.stage())
}

type indexFile struct {
	version    uint32
	entries    []stagedEntry
	extensions map[string][]byte
}

// scanIndex calls each with every entry's bytes, flags and path, and returns the extensions that Cordon uses.
func scanIndex(data []byte, f gitdata.Format, each func(head []byte, flags uint32, path []byte)) (map[string][]byte, error) {
	if len(data) < 12+int(f) || string(data[:4]) != "DIRC" {
		return nil, errIndex
	}
	r := indexReader{rest: data[12 : len(data)-int(f)], version: binary.BigEndian.Uint32(data[4:]), id: int(f)}
	if r.version < 2 || r.version > 4 {
		return nil, errIndex
	}
	flagsAt, pathBytes := statSize+int(f), 0
	for range binary.BigEndian.Uint32(data[8:]) {
		raw := r.rest
		_, ok := r.entry()
		pathBytes += len(r.path) // version 4 can name a long path in a few bytes
		if !ok || pathBytes > MaxIndexSize {
			return nil, errIndex
		}
		flags := uint32(binary.BigEndian.Uint16(raw[flagsAt:]))
		if flags&flagExtended != 0 {
			flags |= uint32(binary.BigEndian.Uint16(raw[flagsAt+2:])) << 16
		}
		if int(flags&flagNameLength) != min(len(r.path), flagNameLength) || flags&^(0xffff|flagMarks) != 0 {
			return nil, errIndex
		}
		each(raw[:flagsAt], flags&(flagStage|flagMarks), r.path)
	}
	return parseExtensions(r.rest)
}

func parseExtensions(rest []byte) (map[string][]byte, error) {
	extensions := map[string][]byte{}
	for len(rest) > 0 {
		if len(rest) < 8 || int64(binary.BigEndian.Uint32(rest[4:])) > int64(len(rest)-8) {
			return nil, errIndex
		}
		name, body := string(rest[:4]), rest[8:][:binary.BigEndian.Uint32(rest[4:])]
		if name == "link" || name == "sdir" || name == "REUC" {
			extensions[name] = body
		} else if name[0] < 'A' || name[0] > 'Z' { // only a capital makes one optional
			return nil, fmt.Errorf("the index needs the unknown extension %q", name)
		}
		rest = rest[8+len(body):]
	}
	return extensions, nil
}

func parseIndexFile(data []byte, f gitdata.Format) (*indexFile, error) {
	index := &indexFile{}
	if len(data) >= 12 {
		index.version = binary.BigEndian.Uint32(data[4:])
		index.entries = make([]stagedEntry, 0, min(int64(binary.BigEndian.Uint32(data[8:])), int64(len(data)/64)))
	}
	var paths stringArena
	var err error
	index.extensions, err = scanIndex(data, f, func(head []byte, flags uint32, path []byte) {
		index.entries = append(index.entries, stagedEntry{paths.add(path), head, binary.BigEndian.Uint32(head[modeAt:]), flags})
	})
	return index, err
}

// loadIndex returns all the entries of d's index, checked and in order. Without an index there are none.
func loadIndex(d Dir, f gitdata.Format) (*indexFile, error) {
	data, present, err := readIfPresent(d, "index")
	if !present {
		return &indexFile{}, err
	}
	index, err := parseIndexFile(data, f)
	if err != nil {
		return nil, err
	}
	if link, split := index.extensions["link"]; split {
		index.entries, err = joinSplitIndex(d, f, link, index.entries)
	}
	if err != nil {
		return nil, err
	}
	return index, checkEntries(index.entries)
}

func checkEntries(entries []stagedEntry) error {
	for i, e := range entries {
		if !e.valid() {
			return fmt.Errorf("git would refuse the index entry %.200q", e.path)
		}
		if i == 0 {
			continue
		}
		previous := entries[i-1]
		if compareEntries(previous, e) >= 0 || previous.stage() == 0 && previous.path == e.path {
			return fmt.Errorf("the index entry %.200q is out of order", e.path)
		}
	}
	return nil
}

func (e stagedEntry) valid() bool {
	path, isFolder := strings.CutSuffix(e.path, "/")
	switch {
	case len(e.path) > gitdata.MaxPath || isFolder != (e.mode == gitdata.ModeTree):
		return false
	case isFolder && e.flags&(flagSkipWorktree|flagStage) != flagSkipWorktree:
		return false
	case e.mode != gitdata.CanonicalMode(e.mode) && e.mode != 0o100664: // early versions of git kept the group's bit
		return false
	}
	for name := range strings.SplitSeq(path, "/") {
		if gitdata.IsForbiddenName(name) || e.mode == gitdata.ModeLink && strings.EqualFold(name, ".gitmodules") {
			return false
		}
	}
	return true
}

// A stringArena makes many small strings with few allocations.
type stringArena struct{ block strings.Builder }

func (a *stringArena) add(text []byte) string {
	if a.block.Cap()-a.block.Len() < len(text) {
		a.block.Reset()
		a.block.Grow(max(len(text), 32<<10))
	}
	a.block.Write(text)
	return a.block.String()[a.block.Len()-len(text):]
}
