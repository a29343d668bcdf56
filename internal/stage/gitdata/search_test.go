package gitdata

import (
	"bytes"
	"compress/zlib"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func deflated(text string) string {
	var b bytes.Buffer
	z := zlib.NewWriter(&b)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

func TestSearchAppliesDeltas(t *testing.T) {
	const head = "PACK\x00\x00\x00\x02\x00\x00\x00\x02"
	blob := "\x34" + deflated("need")
	delta := func(back int, insert string) string { // copies the base, then adds two bytes
		return "\x67" + string([]byte{byte(back)}) + deflated("\x04\x06\x90\x04\x02"+insert)
	}
	find := func(open func() (io.Reader, error)) (string, error) {
		in, _ := open()
		data, err := io.ReadAll(in)
		return map[string]string{"needle": "found"}[string(data)], err
	}
	empty := Folder{Open: func(string) (Blob, error) { return nil, os.ErrNotExist }}
	for text, want := range map[string]string{
		head + blob + delta(len(blob), "le"): "found", head + blob + delta(len(blob), "ed"): "",
		head + blob + delta(0, "le"): "error", head + blob: "error", "PACK": "error",
	} {
		path := filepath.Join(t.TempDir(), "pack")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		f, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		got, err := NewSearch(SHA1, 1<<20, find, empty, empty).Pack(FileBlob(f))
		f.Close()
		if err != nil {
			got = "error"
		}
		if got != want {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}
