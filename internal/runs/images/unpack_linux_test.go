package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/runs/images/imagetest"
)

var (
	file  = imagetest.File
	tarOf = imagetest.Tar
	small = bounds{bytes: 1 << 20, room: 1 << 30, entries: 200}
)

func special(kind byte, name, target string, mode int64) imagetest.Entry {
	return imagetest.Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: mode}}
}

func dir(name string) imagetest.Entry             { return special(tar.TypeDir, name, "", 0o755) }
func symlink(name, target string) imagetest.Entry { return special(tar.TypeSymlink, name, target, 0) }
func link(name, target string) imagetest.Entry    { return special(tar.TypeLink, name, target, 0) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

// listing describes a tree in one line, and fails on anything that no image may leave.
func listing(t testing.TB, root string) string {
	t.Helper()
	var all []string
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		info, err := entry.Info()
		name, mode := path[len(root)+1:], info.Mode()
		switch {
		case mode.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(path)
			all = append(all, name+">"+target)
		case mode&^fs.ModePerm == fs.ModeDir && mode&0o700 == 0o700:
			all = append(all, name+"/")
		case mode&^fs.ModePerm == 0 && mode&0o600 == 0o600:
			text, _ := os.ReadFile(path)
			all = append(all, name+"="+string(text))
		default:
			t.Errorf("%s has the mode %v", name, mode)
		}
		if size, _ := unix.Lgetxattr(path, "user.overlay.opaque", nil); size > 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			t.Errorf("%s has the archive's attribute or owner", name)
		}
		return err
	}))
	return strings.Join(all, " ")
}

// unpackBeside unpacks the layers that make returns beside a folder outside, and checks that this stays as it is.
func unpackBeside(t testing.TB, b bounds, layers func(outside string) [][]byte) (string, error) {
	t.Helper()
	top := t.TempDir()
	outside := top + "/outside"
	must(t, os.Mkdir(outside, 0o755))
	must(t, os.WriteFile(outside+"/file", []byte("kept"), 0o640))
	var c contents
	for _, data := range layers(outside) {
		c.layers = append(c.layers, layer{open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, size: int64(len(data)), digest: digestOf(data)})
	}
	err := c.unpack(top+"/image", b, nil)
	got := listing(t, top+"/image/root")
	must(t, os.RemoveAll(top+"/image/root"))
	_ = os.Remove(top + "/image/env")
	var info unix.Stat_t
	if left := listing(t, top); left != "image/ outside/ outside/file=kept" || unix.Stat(outside+"/file", &info) != nil || info.Nlink != 1 || info.Mode&0o777 != 0o640 {
		t.Fatalf("outside the image there is now %s, and the file is %+v", left, info)
	}
	return got, err
}

type layers = [][]imagetest.Entry

func TestLayers(t *testing.T) {
	attributed := dir("d")
	attributed.Uid, attributed.PAXRecords = 12345, map[string]string{"SCHILY.xattr.user.overlay.opaque": "y"}
	for name, c := range map[string]struct {
		layers layers
		want   string // or after "!", part of the error
	}{
		"whiteout":                    {layers{{file("a", "1"), file("d/b", "2"), file("c", "3")}, {file(".wh.a", ""), file(".wh.d", ""), file(".wh.absent", "")}}, "c=3"},
		"whiteout spares its layer":   {layers{{file("d/old", "1")}, {file("d/new", "2"), file(".wh.d", "")}}, "d/ d/new=2"},
		"opaque, first":               {layers{{file("d/e/old", "1"), file("x", "")}, {file("d/.wh..wh..opq", ""), file("d/e/new", "2")}}, "d/ d/e/ d/e/new=2 x="},
		"opaque, last":                {layers{{file("d/e/old", "1"), file("d/f", "")}, {file("d/e/new", "2"), file("d/.wh..wh..opq", "")}}, "d/ d/e/ d/e/new=2"},
		"whiteout of the parent":      {layers{{file("d/.wh...", "")}}, "!names no file"},
		"whiteout of a link":          {layers{{symlink("l", "../../outside")}, {file(".wh.l", "")}}, ""},
		"whiteout through a link":     {layers{{symlink("l", "../../outside")}, {file("l/.wh.file", ""), file("l/.wh..wh..opq", "")}}, "l>../../outside outside/"},
		"dots":                        {layers{{file("a/../../../outside/file", "x")}}, "!leads out"},
		"absolute name":               {layers{{file("/etc/a", "1")}}, "etc/ etc/a=1"},
		"through a link that climbs":  {layers{{symlink("l", "../../outside"), file("l/file", "x")}}, "l>../../outside outside/ outside/file=x"},
		"through a merged /usr":       {layers{{dir("usr/lib"), symlink("lib", "/usr/lib")}, {file("lib/a", "1")}}, "lib>/usr/lib usr/ usr/lib/ usr/lib/a=1"},
		"over a link":                 {layers{{symlink("l", "../../outside/file"), file("l", "x")}}, "l=x"},
		"folder over a link":          {layers{{symlink("l", "../../outside"), special(tar.TypeDir, "l", "", 0)}}, "l/"},
		"link over a folder in use":   {layers{{file("d/a", "1"), symlink("d", "e"), file("d/b", "2")}}, "d>e e/ e/b=2"},
		"loop":                        {layers{{symlink("l", "l"), file("l/a", "")}}, "!too many levels"},
		"file as a folder":            {layers{{file("a", ""), file("a/b", "")}}, "!not a directory"},
		"root as a link":              {layers{{symlink(".", "../outside")}}, "!must be a folder"},
		"hard link":                   {layers{{file("a", "1")}, {link("b", "./a")}}, "a=1 b=1"},
		"hard link is not rewritten":  {layers{{file("a", "1"), link("b", "a"), file("b", "2")}}, "a=1 b=2"},
		"hard link out":               {layers{{link("b", "../../outside/file")}}, "!leads out"},
		"hard link through a link":    {layers{{symlink("l", "../../outside"), link("b", "l/file")}}, "!no file of the image"},
		"hard link to a link":         {layers{{symlink("l", "../../outside/file"), link("b", "l")}}, "b>../../outside/file l>../../outside/file"},
		"hard link to a folder":       {layers{{dir("d"), link("b", "d")}}, "!no file of the image"},
		"devices and pipes":           {layers{{file("c", "old")}, {special(tar.TypeChar, "c", "", 0o666), special(tar.TypeBlock, "b", "", 0o666), special(tar.TypeFifo, "p", "", 0o666), link("q", "p")}}, ""},
		"setuid, and modes that lock": {layers{{special(tar.TypeDir, "d", "", 0o3000), special(tar.TypeReg, "d/a", "", 0o6111), special(tar.TypeDir, "d", "", 0o2500)}}, "d/ d/a="},
		"owners and attributes":       {layers{{attributed}}, "d/"},
		"duplicates":                  {layers{{file("a", "1"), dir("a"), file("a/b", "2"), file("a", "3")}}, "a=3"},
		"deep":                        {layers{{file(strings.Repeat("d/", maxDepth)+"a", "")}}, "!over the limit"},
		"deep by links":               {layers{{symlink("l", strings.Repeat("d/", maxDepth+1)), file("l/a", "")}}, "!over the limit"},
		"folders that paths imply":    {layers{{file(strings.Repeat("d/", 110)+"a", ""), file(strings.Repeat("e/", 110)+"a", "")}}, "!limit of 200 entries"},
		"large":                       {layers{{file("a", strings.Repeat("x", 600<<10))}, {file("a", strings.Repeat("x", 600<<10))}}, "!over the limit"},
		"an entry of an unknown type": {layers{{special('Z', "a", "", 0o644)}}, "!not known"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := unpackBeside(t, small, func(string) (all [][]byte) {
				for _, entries := range c.layers {
					all = append(all, tarOf(entries...))
				}
				return all
			})
			if want, fails := strings.CutPrefix(c.want, "!"); fails != (err != nil) || fails && !strings.Contains(err.Error(), want) || !fails && got != want {
				t.Errorf("got %.200q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestCompressionAndBombs(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	plain := tarOf(file("a", "1"))
	padded := append(bytes.Clone(plain), make([]byte, 2<<20)...)
	for name, pack := range map[string]func([]byte) []byte{"gzip": gzipped, "zstd": func(data []byte) []byte { return encoder.EncodeAll(data, nil) }} {
		one := func(data []byte) func(string) [][]byte { return func(string) [][]byte { return [][]byte{data} } }
		if got, err := unpackBeside(t, small, one(pack(plain))); got != "a=1" || err != nil {
			t.Errorf("%s: %q, %v", name, got, err)
		}
		if _, err := unpackBeside(t, small, one(pack(padded))); !strings.Contains(fmt.Sprint(err), "over the limit") {
			t.Errorf("%s, with zeros after its end: %v", name, err)
		}
		if _, err := unpackBeside(t, small, one(pack(plain)[:30])); err == nil {
			t.Errorf("%s was cut short, and unpacked", name)
		}
		if _, err := unpackBeside(t, bounds{bytes: 1 << 20, room: 100, entries: 10}, one(pack(plain))); !strings.Contains(fmt.Sprint(err), "too little space") {
			t.Errorf("%s, on a full disk: %v", name, err)
		}
	}
}

// FuzzEntries builds layers from a few names, which so meet in every way.
func FuzzEntries(f *testing.F) {
	for seed := range uint64(150) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		_, _ = unpackBeside(t, small, func(outside string) (all [][]byte) {
			pick := func(words ...string) string { return words[random.IntN(len(words))] }
			for range 3 {
				var entries []imagetest.Entry
				for range 6 {
					name := pick("", "", "a/", "b/", "a/b/", "/b/") + pick("a", "b", "a", "b", "file", ".wh.file", ".wh.a", opaqueName)
					kind := pick("0", "2", "2", "2", "5", "5", "5", "2", "1", "3")[0]
					target := pick(outside, outside+"/file", "../../outside", "../../../outside", "../../outside/file", "..", "/", "a", "b/file", "a/file")
					entries = append(entries, special(kind, name, target, random.Int64N(0o10000)))
				}
				all = append(all, tarOf(entries...))
			}
			return all
		})
	})
}

func FuzzBytes(f *testing.F) {
	hostile := tarOf(symlink("l", "../../outside"), file("l/file", "x"), link("h", "l/file"), file("l/.wh..wh..opq", ""), special(tar.TypeReg, "s", "", 0o4755))
	f.Add(hostile)
	f.Add(gzipped(hostile))
	f.Add(hostile[:700])
	f.Add([]byte(zstdMagic + "\x00\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = unpackBeside(t, small, func(string) [][]byte { return [][]byte{data, data} })
	})
}
