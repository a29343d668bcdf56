package gitdata

import (
	"bytes"
	"compress/zlib"
	"errors"
	"slices"
	"strings"
	"testing"
)

type memoryBlob struct{ *bytes.Reader }

func (memoryBlob) Close() error { return nil }

func TestSetting(t *testing.T) {
	config := []byte("[Core]\n\tHooksPath = \"my hooks\" # why\n[includeIf \"gitdir:x\"] path = a\n[other]\nhookspath = no\n")
	got := append(Setting(config, "core", "hookspath"), Setting(config, "includeif", "path")...)
	if !slices.Equal(got, []string{"my hooks", "a"}) {
		t.Fatalf("got %q", got)
	}
}

func TestForgedObjectIsRefused(t *testing.T) {
	var loose bytes.Buffer
	z := zlib.NewWriter(&loose)
	_, err := z.Write([]byte("commit 7\x00tree 0\n"))
	if err := errors.Join(err, z.Close()); err != nil {
		t.Fatal(err)
	}
	folder := Folder{Open: func(string) (Blob, error) { return memoryBlob{bytes.NewReader(loose.Bytes())}, nil }}
	for budget, want := range map[int64]error{1 << 20: ErrCorrupt, 1: ErrBudget} {
		if _, err := NewStore(SHA1, budget, folder).TreeOf(strings.Repeat("a", 40)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("base"), []byte("\x04\x03\x91\x01\x02\x01x"))
	f.Add([]byte("base"), []byte("\x04\x03\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, base, delta []byte) {
		if out, _ := NewStore(SHA1, 1<<16).patch(base, delta); len(out) > 1<<16 {
			t.Fatalf("%d bytes came out of a smaller budget", len(out))
		}
	})
}
