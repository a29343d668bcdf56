package tests

import (
	"bytes"
	"testing"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// fuzzItem checks that whatever can be read of a list's item is written in a way that reads back the same.
func fuzzItem[T any](f *testing.F, list manifest.List[*T], seed *T) {
	encode := func(item *T) []byte {
		var c manifest.Codec
		list.Code(&c, &item)
		return c.Bytes()
	}
	decode := func(data []byte) (item *T, err error) {
		c := manifest.Reader(data)
		list.Code(c, &item)
		return item, c.Err()
	}
	f.Add(encode(seed))
	f.Fuzz(func(t *testing.T, data []byte) {
		item, err := decode(data)
		if err != nil {
			return
		}
		again, err := decode(encode(item))
		if err != nil || !bytes.Equal(encode(again), encode(item)) {
			t.Fatalf("%+v became %+v, %v", item, again, err)
		}
	})
}

func FuzzChange(f *testing.F) {
	fuzzItem(f, stage.ChangeList, &stage.Entry{Path: "a", Origin: stage.ValueNode("b"), New: stage.Node{Type: manifest.File, Size: 3}, Skip: "why"})
}

func FuzzApplied(f *testing.F) {
	fuzzItem(f, stage.AppliedList, &stage.AppliedPath{Path: "a", Took: true, Was: stage.ValueNode("b"), Attrs: &fstree.Attrs{Extended: map[string][]byte{"user.a": {1}}}})
}
