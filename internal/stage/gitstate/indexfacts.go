package gitstate

import (
	"bytes"
	"encoding/hex"
	"strconv"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// The value of an index/ fact lists its stages, with commas between them. Each is
// "MODE ID STAGE", with the mode in octal, and then any of these marks.
var indexMarks = []struct {
	flag uint32
	text string
}{
	{flagAssumeValid, " assume-valid"},
	{flagIntentToAdd, " intent-to-add"},
	{flagSkipWorktree, " skip-worktree"},
}

// ReadIndex returns the facts about the index, and none if there is no index.
// Like git, it does not verify the index's checksum.
func ReadIndex(d Dir, f gitdata.Format) (Facts, error) {
	index, err := loadIndex(d, f)
	if err != nil {
		return nil, err
	}
	facts := make(Facts, len(index.entries))
	var arena stringArena
	var key, value []byte
	for rest := index.entries; len(rest) > 0; {
		stages := firstPath(rest)
		key, value = append(append(key[:0], indexPrefix...), rest[0].path...), appendIndexValue(value[:0], stages)
		facts[arena.add(key)] = arena.add(value)
		rest = rest[len(stages):]
	}
	return facts, nil
}

// DiffIndexes calls each, in git's order, with every index/ fact that differs between two indexes.
// An earlier index that cannot be read counts as empty, as git has nothing in it either.
func DiffIndexes(earlier, later Dir, f gitdata.Format, each func(key, from, to string)) error {
	var before []stagedEntry
	var reading sync.WaitGroup
	reading.Go(func() {
		if index, err := loadIndex(earlier, f); err == nil {
			before = index.entries
		}
	})
	index, err := loadIndex(later, f)
	reading.Wait()
	if err != nil {
		return err
	}
	var arena stringArena
	var key, from, to []byte
	for after := index.entries; len(before)+len(after) > 0; {
		var had, has []stagedEntry
		key = append(key[:0], indexPrefix...)
		if len(after) == 0 || len(before) > 0 && before[0].path <= after[0].path {
			had = firstPath(before)
			key = append(key, had[0].path...)
		}
		if had == nil {
			has = firstPath(after)
			key = append(key, has[0].path...)
		} else if len(after) > 0 && after[0].path == had[0].path {
			has = firstPath(after)
		}
		before, after = before[len(had):], after[len(has):]
		from, to = appendIndexValue(from[:0], had), appendIndexValue(to[:0], has)
		if !bytes.Equal(from, to) {
			each(arena.add(key), arena.add(from), arena.add(to))
		}
	}
	return nil
}

// firstPath returns the entries at the start of a list that have the same path.
func firstPath(entries []stagedEntry) []stagedEntry {
	n := 1
	for n < len(entries) && entries[n].path == entries[0].path {
		n++
	}
	return entries[:n]
}

func appendIndexValue(out []byte, stages []stagedEntry) []byte {
	for i, e := range stages {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(strconv.AppendUint(out, uint64(gitdata.CanonicalMode(e.mode)), 8), ' ')
		out = append(hex.AppendEncode(out, e.head[statSize:]), ' ', byte('0'+e.stage()))
		for _, mark := range indexMarks {
			if e.flags&mark.flag != 0 {
				out = append(out, mark.text...)
			}
		}
	}
	return out
}

// parseIndexValue returns the entries that a value stands for, without stat data.
func parseIndexValue(path, value string) (stages []stagedEntry, ok bool) {
	if value == "" {
		return nil, true
	}
	for text := range strings.SplitSeq(value, ",") {
		fields := strings.SplitN(text, " ", 4)
		if len(fields) < 3 || !gitdata.IsID(fields[1]) {
			return nil, false
		}
		mode, _ := strconv.ParseUint(fields[0], 8, 32)
		stage, _ := strconv.ParseUint(fields[2], 10, 2)
		e := stagedEntry{path, gitdata.AppendID(make([]byte, statSize), fields[1]), uint32(mode), uint32(stage) << 12}
		for _, mark := range indexMarks {
			if strings.Contains(text, mark.text) {
				e.flags |= mark.flag
			}
		}
		stages = append(stages, e)
	}
	// A value has one spelling, so this also catches what was passed over above.
	if string(appendIndexValue(nil, stages)) != value {
		return nil, false
	}
	return stages, true
}

// IndexFiles returns the stages in the value of an index/ fact, and none for a
// path that is only intended to be added. They may have ModeGitlink or ModeTree.
func IndexFiles(value string) []gitdata.File {
	stages, _ := parseIndexValue("", value)
	var files []gitdata.File
	for _, e := range stages {
		if e.flags&flagIntentToAdd == 0 {
			files = append(files, gitdata.File{Mode: e.mode, ID: hex.EncodeToString(e.head[statSize:])})
		}
	}
	return files
}

// IndexHasLink reports whether a stage in the value of an index/ fact is a symbolic link.
func IndexHasLink(value string) bool {
	return strings.HasPrefix(value, "120000 ") || strings.Contains(value, ",120000 ")
}

// IndexValue returns the value of a plain stage 0 entry, and "" for the zero File.
func IndexValue(file gitdata.File) string {
	if file == (gitdata.File{}) {
		return ""
	}
	return strconv.FormatUint(uint64(file.Mode), 8) + " " + file.ID + " 0"
}
