package gitstate

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// changeIndex adds to edit an index in which paths have these values.
func changeIndex(edit *Edit, d Dir, f gitdata.Format, values map[string]string) error {
	index, err := loadIndex(d, f)
	if err != nil {
		return err
	}
	var entries []stagedEntry
	var changed []string
	rest := index.entries
	for _, path := range sortedKeys(values) {
		at, found := slices.BinarySearchFunc(rest, stagedEntry{path: path}, func(a, b stagedEntry) int { return strings.Compare(a.path, b.path) })
		entries, rest = append(entries, rest[:at]...), rest[at:]
		var old []stagedEntry
		if found {
			old = firstPath(rest)
		}
		if string(appendIndexValue(nil, old)) == values[path] {
			continue
		}
		stages, ok := parseIndexValue(path, values[path])
		if !ok || !canStage(f, stages) {
			return badFact(indexPrefix + path)
		}
		entries, rest, changed = append(entries, stages...), rest[len(old):], append(changed, path)
	}
	if len(changed) == 0 {
		return nil
	}
	index.entries = append(entries, rest...)
	err = index.checkClashes(changed)
	if err != nil {
		return err
	}
	edit.Write["index"] = index.encode(f)
	edit.Locks = append(edit.Locks, "index.lock")
	return nil
}

func canStage(f gitdata.Format, stages []stagedEntry) bool {
	for _, e := range stages {
		if !namesObject(f, hex.EncodeToString(e.head[statSize:])) || strings.Contains(e.path, "\x00") {
			return false
		}
	}
	return checkEntries(stages) == nil
}

// checkClashes looks for a changed path that is both a file and a folder at stage 0. In a conflict, git allows that.
func (index *indexFile) checkClashes(changed []string) error {
	merged := make([]string, 0, len(index.entries))
	for _, e := range index.entries {
		if e.stage() == 0 {
			merged = append(merged, e.path)
		}
	}
	for _, path := range changed {
		if _, isMerged := slices.BinarySearch(merged, path); !isMerged {
			continue
		}
		if other, found := findClash(path, merged); found {
			return &ClashError{Key: indexPrefix + path, With: indexPrefix + other}
		}
	}
	return nil
}

// encode writes a whole index. Of the extensions it keeps those that are not
// caches: the record of resolved conflicts, and the mark of a sparse index.
func (index *indexFile) encode(f gitdata.Format) []byte {
	version, previous := byte(2), ""
	if index.version == 4 {
		version = 4
	}
	_, sparse := index.extensions["sdir"]
	out := append(make([]byte, 0, 128*len(index.entries)+64), "DIRC\x00\x00\x00\x00"...)
	out = binary.BigEndian.AppendUint32(out, uint32(len(index.entries)))
	for _, e := range index.entries {
		if e.flags > 0xffff {
			version = max(version, 3) // the first with extended flags
		}
		out = e.appendTo(out, version, previous)
		sparse, previous = sparse || e.mode == gitdata.ModeTree, e.path
	}
	out[7] = version
	if resolved, ok := index.extensions["REUC"]; ok {
		out = append(binary.BigEndian.AppendUint32(append(out, "REUC"...), uint32(len(resolved))), resolved...)
	}
	if sparse {
		out = append(out, "sdir\x00\x00\x00\x00"...)
	}
	return f.AppendChecksum(out)
}

func (e stagedEntry) appendTo(out []byte, version byte, previous string) []byte {
	start := len(out)
	out = append(out, e.head...)
	binary.BigEndian.PutUint32(out[start+modeAt:], e.mode)
	flags := uint16(e.flags) | uint16(min(len(e.path), flagNameLength))
	if e.flags > 0xffff {
		out = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(out, flags|flagExtended), uint16(e.flags>>16))
	} else {
		out = binary.BigEndian.AppendUint16(out, flags)
	}
	if version == 4 {
		shared := sharedPrefix(previous, e.path)
		out = gitdata.AppendOffsetVarint(out, uint64(len(previous)-shared))
		return append(append(out, e.path[shared:]...), 0)
	}
	out = append(out, e.path...)
	return append(out, make([]byte, 8-(len(out)-start)%8)...)
}
