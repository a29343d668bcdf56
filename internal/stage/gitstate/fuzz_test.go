package gitstate

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

var (
	someID    = strings.Repeat("ab", 20)
	someFacts = Facts{"HEAD": "ref: refs/heads/a", "refs/heads/a": someID, "refs/heads/b": someID, "stash/" + someID: "A <a> 5 +0100\twork"}
)

// checkRefs checks that what can be read can be changed, and that nothing else changes with it.
func checkRefs(t *testing.T, d memoryDir) {
	before, _, err := ReadRefs(d, gitdata.SHA1)
	if err != nil {
		return
	}
	changes := Facts{"refs/heads/a": strings.Repeat("cd", 20), "refs/heads/b": "", "stash/" + strings.Repeat("ef", 20): "B <b> 9 +0000\t"}
	edit, err := Change(d, gitdata.SHA1, changes, stamp)
	if err != nil {
		return
	}
	after, _, err := ReadRefs(d.after(edit), gitdata.SHA1)
	must(t, err)
	equal(t, after, changed(before, changes))
}

func FuzzRefFiles(f *testing.F) {
	f.Add([]byte("ref: refs/heads/b\n"), []byte("# pack-refs with: sorted \n"+someID+" refs/heads/b\n^"+someID+"\n"), []byte(someID+" "+someID+" A <a> 5 +0100\twork\n"))
	f.Fuzz(func(t *testing.T, loose, packed, log []byte) {
		checkRefs(t, memoryDir{"HEAD": loose, "refs/heads/a": loose, "packed-refs": packed, "refs/stash": []byte(someID), "logs/refs/stash": log})
	})
}

func FuzzReftable(f *testing.F) {
	edit, err := Change(memoryDir{tablesList: nil}, gitdata.SHA1, someFacts, stamp)
	must(f, err)
	f.Add(edit.Write["reftable/"+strings.TrimSpace(string(edit.Write[tablesList]))])
	f.Fuzz(func(t *testing.T, table []byte) {
		checkRefs(t, memoryDir{tablesList: []byte("t\n"), "reftable/t": table})
	})
}

// FuzzReftableLog starts inside the compression, which FuzzReftable would rarely get past.
func FuzzReftableLog(f *testing.F) {
	record := logRecord(stashRef, 1, logEntry{from: someID, to: someID, name: "A", time: 5})
	f.Add(record.key, record.kind, record.value)
	f.Fuzz(func(t *testing.T, key string, kind uint64, value []byte) {
		table, err := encodeReftable(gitdata.SHA1, 1, 1, []tableRecord{refRecord(stashRef, someID)}, []tableRecord{{key, kind, value}})
		must(t, err)
		checkRefs(t, memoryDir{tablesList: []byte("t\n"), "reftable/t": table})
	})
}

func FuzzReadIndex(f *testing.F) {
	entries, _ := parseIndexValue("a/b", "100644 "+someID+" 1,100755 "+someID+" 2 skip-worktree")
	plain := (&indexFile{entries: entries}).encode(gitdata.SHA1)
	sharedID := string(plain[len(plain)-20:])
	bitmap := "\x00\x00\x00\x01\x00\x00\x00\x02" + "\x00\x00\x00\x02\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x01" + "\x00\x00\x00\x00"
	f.Add(plain)
	f.Add((&indexFile{version: 4, entries: entries}).encode(gitdata.SHA1))
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x00link\x00\x00\x00\x3c" + sharedID + bitmap + strings.Repeat("\x00", 12+20)))
	f.Fuzz(func(t *testing.T, data []byte) {
		d := memoryDir{"index": data, fmt.Sprintf("sharedindex.%x", sharedID): plain}
		refreshed := RefreshIndex(data, gitdata.SHA1, func([]byte, Stat) (Stat, bool) { return Stat{Size: 1}, true })
		before, err := ReadIndex(d, gitdata.SHA1)
		if err != nil {
			return
		}
		d["index"] = refreshed
		changes := Facts{"index/new": IndexValue(gitdata.File{Mode: gitdata.ModeFile, ID: someID})}
		edit, err := Change(d, gitdata.SHA1, changes, nil)
		if errors.As(err, new(*ClashError)) {
			return
		}
		must(t, err)
		after, err := ReadIndex(d.after(edit), gitdata.SHA1)
		must(t, err)
		equal(t, after, changed(before, changes))
	})
}

func FuzzIndexValue(f *testing.F) {
	f.Add("a/b", "100644 "+someID+" 1,120000 "+someID+" 3 assume-valid")
	f.Fuzz(func(t *testing.T, path, value string) {
		IndexFiles(value)
		facts := Facts{indexPrefix + path: value}
		edit, err := Change(memoryDir{}, gitdata.SHA1, facts, nil)
		if err != nil {
			return
		}
		got, err := ReadIndex(memoryDir(edit.Write), gitdata.SHA1)
		must(t, err)
		equal(t, got, changed(facts, nil))
	})
}

func FuzzParseIndex(f *testing.F) {
	entry := strings.Repeat("\x00", 61) + "\x01a\x00"
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + entry + "TREE\x00\x00\x00\x01\n" + strings.Repeat("x", 20)))
	f.Add([]byte("DIRC\x00\x00\x00\x04\xff\xff\xff\xff" + entry + entry))
	f.Fuzz(func(t *testing.T, data []byte) {
		if index, err := ParseIndex(data, gitdata.SHA1, nil); (err == nil) == (index.Meaning == "") {
			t.Fatalf("got %+v, %v", index, err)
		}
	})
}
