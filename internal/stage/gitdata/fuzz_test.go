package gitdata

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"testing"
)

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
	f.Add(uint8(1), AppendID([]byte("40000 a\x00"), tree))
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
