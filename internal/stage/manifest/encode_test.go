package manifest

import (
	"slices"
	"strings"
	"testing"
)

var sample = Manifest{
	{Path: "a", Node: Node{Type: Dir, Flags: Partial, Mode: 0o1777}, Stamp: Stamp{Inode: 1 << 63, Ctime: -1}, Unsure: true},
	{Path: "a/\xff\n", Node: Node{Type: File, Mode: 0o644, Size: 1 << 40, Mtime: -5, Group: 7, Digest: [32]byte{1, 31: 2}}, Touched: true},
	{Path: "l", Node: Node{Type: Link, Target: "../x"}},
}

func encode(m Manifest) []byte {
	var c Codec
	c.Stamped(&m)
	return c.Bytes()
}

func decode(data []byte) (m Manifest, err error) {
	c := Reader(data)
	c.Stamped(&m)
	return m, c.Err()
}

func TestOnlyAWholeManifestIsRead(t *testing.T) {
	data := encode(sample)
	if m, err := decode(data); err != nil || !slices.Equal(m, sample) {
		t.Fatalf("got %+v, %v", m, err)
	}
	for i := range data {
		if m, err := decode(data[:i]); err == nil {
			t.Errorf("the first %d bytes give %+v", i, m)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(encode(sample))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := decode(data)
		if len(m) > len(data) {
			t.Fatalf("%d bytes give %d entries", len(data), len(m))
		}
		if err != nil {
			return
		}
		if again, err := decode(encode(m)); err != nil || !slices.Equal(again, m) {
			t.Fatalf("%+v became %+v, %v", m, again, err)
		}
	})
}

func TestMoveKeepsTheOrder(t *testing.T) {
	for to, want := range map[string]string{"A": "A A/x a z", "b": "a b b/x z", "a/b": "a a/b a/b/x z", "zz": "a z zz zz/x"} {
		m := Manifest{{Path: "a"}, {Path: "m"}, {Path: "m/x"}, {Path: "z"}}
		m.Move("m", to)
		var got []string
		for _, e := range m {
			got = append(got, e.Path)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("to %s: %v, want %s", to, got, want)
		}
	}
}
