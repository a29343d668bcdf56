package gitdata

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
)

var (
	someID    = strings.Repeat("ab", 20)
	someFacts = Facts{"HEAD": "ref: refs/heads/a", "refs/heads/a": someID, "refs/heads/b": someID, "stash/" + someID: "A <a> 5 +0100\twork"}
)

// checkRefs checks that what can be read can be changed, and that nothing else changes with it.
func checkRefs(t *testing.T, d memoryDir) {
	before, _, err := ReadRefs(d, SHA1)
	if err != nil {
		return
	}
	changes := Facts{"refs/heads/a": strings.Repeat("cd", 20), "refs/heads/b": "", "stash/" + strings.Repeat("ef", 20): "B <b> 9 +0000\t"}
	edit, err := Change(d, SHA1, changes, stamp)
	if err != nil {
		return
	}
	after, _, err := ReadRefs(d.after(edit), SHA1)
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
	edit, err := Change(memoryDir{tablesList: nil}, SHA1, someFacts, stamp)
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
		table, err := encodeReftable(SHA1, 1, 1, []tableRecord{refRecord(stashRef, someID)}, []tableRecord{{key, kind, value}})
		must(t, err)
		checkRefs(t, memoryDir{tablesList: []byte("t\n"), "reftable/t": table})
	})
}

func FuzzReadIndex(f *testing.F) {
	entries, _ := parseIndexValue("a/b", "100644 "+someID+" 1,100755 "+someID+" 2 skip-worktree")
	plain := (&indexFile{entries: entries}).encode(SHA1)
	sharedID := string(plain[len(plain)-20:])
	bitmap := "\x00\x00\x00\x01\x00\x00\x00\x02" + "\x00\x00\x00\x02\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x01" + "\x00\x00\x00\x00"
	f.Add(plain)
	f.Add((&indexFile{version: 4, entries: entries}).encode(SHA1))
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x00link\x00\x00\x00\x3c" + sharedID + bitmap + strings.Repeat("\x00", 12+20)))
	f.Fuzz(func(t *testing.T, data []byte) {
		d := memoryDir{"index": data, fmt.Sprintf("sharedindex.%x", sharedID): plain}
		refreshed := RefreshIndex(data, SHA1, func([]byte, Stat) (Stat, bool) { return Stat{Size: 1}, true })
		before, err := ReadIndex(d, SHA1)
		if err != nil {
			return
		}
		d["index"] = refreshed
		changes := Facts{"index/new": IndexValue(File{ModeFile, someID})}
		edit, err := Change(d, SHA1, changes, nil)
		if errors.As(err, new(*ClashError)) {
			return
		}
		must(t, err)
		after, err := ReadIndex(d.after(edit), SHA1)
		must(t, err)
		equal(t, after, changed(before, changes))
	})
}

func FuzzIndexValue(f *testing.F) {
	f.Add("a/b", "100644 "+someID+" 1,120000 "+someID+" 3 assume-valid")
	f.Fuzz(func(t *testing.T, path, value string) {
		IndexFiles(value)
		facts := Facts{indexPrefix + path: value}
		edit, err := Change(memoryDir{}, SHA1, facts, nil)
		if err != nil {
			return
		}
		got, err := ReadIndex(memoryDir(edit.Write), SHA1)
		must(t, err)
		equal(t, got, changed(facts, nil))
	})
}

func memoryFolder(files memoryDir, packs ...string) Folder {
	return Folder{Packs: packs, Open: func(name string) (Blob, error) {
		if files[name] == nil {
			return nil, fs.ErrNotExist
		}
		return memoryBlob{bytes.NewReader(files[name])}, nil
	}}
}

// putLoose adds a loose object to files.
func putLoose(files memoryDir, kind string, data []byte) string {
	id := SHA1.idOf(object{kind: kind, size: int64(len(data)), data: data})
	files[id[:2]+"/"+id[2:]] = []byte(deflated(fmt.Sprintf("%s %d\x00%s", kind, len(data), data)))
	return id
}

func FuzzObject(f *testing.F) {
	tree := SHA1.idOf(object{kind: "tree"})
	f.Add(uint8(0), []byte("tree "+tree+"\nauthor A <a> 1 +0000\ncommitter A <a> 1 +0000\n\nx\n"))
	f.Add(uint8(1), appendID([]byte("40000 a\x00"), tree))
	f.Add(uint8(3), []byte("object "+tree+"\ntype tree\ntag v\ntagger A <a> 1 +0000\n\n"))
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		files := memoryDir{}
		id := putLoose(files, packKinds[1+kind%4], data)
		s := NewStore(SHA1, 1<<24, memoryFolder(files))
		_, _ = s.Commits([]string{id}, nil)
		_, _ = s.tree(id)
		_, err := s.Closure([]string{id}, nil, nil)
		if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrMissing) {
			t.Fatal(err)
		}
	})
}

func FuzzPack(f *testing.F) {
	files := memoryDir{}
	ids := []string{putLoose(files, "blob", []byte("need")), putLoose(files, "blob", []byte("needle"))}
	p := NewStore(SHA1, 1<<20, memoryFolder(files)).newPackWriter(ids)
	var data bytes.Buffer
	must(f, p.write(&data))
	f.Add(p.index(), data.Bytes(), files[ids[0][:2]+"/"+ids[0][2:]])
	blob := "\x34" + deflated("need")
	p.objects[ids[0]].offset, p.objects[ids[1]].offset = 12, 12+int64(len(blob))
	f.Add(p.index(), []byte(data.String()[:12]+blob+"\x67"+string([]byte{byte(len(blob))})+deflated("\x04\x06\x90\x04\x02le")), []byte{})
	f.Fuzz(func(t *testing.T, index, data, loose []byte) {
		s := NewStore(SHA1, 1<<20, memoryFolder(memoryDir{"pack/p.idx": index, "pack/p.pack": data, ids[0][:2] + "/" + ids[0][2:]: loose}, "p.idx"))
		content, err := s.Content(ids[1])
		if err == nil {
			equal(t, string(content), "needle")
		}
		_ = s.newPackWriter(ids).write(io.Discard)
	})
}
