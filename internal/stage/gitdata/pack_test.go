package gitdata

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestIndexOfAVeryLargePack(t *testing.T) {
	p := NewStore(SHA1, 0).newPackWriter(nil)
	id := func(i int) string { return fmt.Sprintf("7f%038x", i) } // all in one part of the fan-out table
	for i := 0; i < 1000; i += 2 {
		p.objects[id(i)] = &packedObject{offset: int64(i) << 24}
	}
	read, err := openPack(memoryFolder(memoryDir{"p.idx": p.index(), "p.pack": {}}), "p", SHA1)
	must(t, err)
	for i := range 1001 {
		offset, ok := read.find(AppendID(nil, id(i)))
		if ok != (p.objects[id(i)] != nil) || ok && offset != int64(i)<<24 {
			t.Fatalf("object %d: got %d, %v", i, offset, ok)
		}
	}
}

func TestManyPacks(t *testing.T) {
	loose, packed, last := memoryDir{}, memoryDir{}, ""
	var names []string
	for i := range 300 {
		last = putLoose(loose, "blob", fmt.Append(nil, i))
		must(t, NewStore(SHA1, 1<<20, memoryFolder(loose)).savePack([]string{last}, t.TempDir(), func(name string, content io.Reader, _ int64) (err error) {
			names = append(names, strings.TrimPrefix(name, "pack/"))
			packed[name], err = io.ReadAll(content)
			return err
		}))
	}
	content, err := NewStore(SHA1, 1<<20, memoryFolder(packed, names...)).Content(last)
	must(t, err)
	equal(t, string(content), "299")
}

func TestDeltaOfALargeBlob(t *testing.T) {
	t.Parallel()
	r := newRepo(t, systemGit)
	base := strings.Repeat(numbers(1000), maxObjectSize/len(numbers(1000))+1)
	r.feed(fmt.Sprintf("blob\ndata %d\n%s\nblob\ndata %d\n%sx\n", len(base), base, len(base)+1, base), "-c", "fastimport.unpackLimit=0", "-c", "core.compression=1", "fast-import", "--quiet")
	id := SHA1.idOf(object{kind: "blob", size: int64(len(base) + 1), data: []byte(base + "x")})
	equal(t, r.feed(id, "cat-file", "--batch-check=%(deltabase)") != strings.Repeat("0", 40), true)
	var got strings.Builder
	must(t, r.store().WriteContent(&got, id))
	equal(t, got.String() == base+"x", true)
}
