package disks

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/runs/disks/buckettest"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func folder(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "disk")
	t.Cleanup(func() { _ = fstree.RemoveTree(dir) })
	must(t, os.Mkdir(dir, 0o700))
	return dir
}

func noise(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

func oddFolder(t *testing.T) string {
	d := folder(t)
	sparse, err := os.Create(d + "/sparse")
	must(t, err)
	_, err = sparse.WriteAt([]byte("far"), 1<<35)
	must(t, err, sparse.Truncate(1<<36), sparse.Close(),
		os.MkdirAll(d+"/locked/in", 0o755), os.WriteFile(d+"/locked/in/a", []byte("plain words"), 0o400), os.Link(d+"/locked/in/a", d+"/twin"),
		os.WriteFile(d+"/\xff\nname", noise(chunkSize+5), 0o755), os.WriteFile(d+"/empty", nil, 0o644), os.WriteFile(d+"/zeros", make([]byte, 1<<17), 0o644),
		os.Symlink("/etc/passwd", d+"/link"), unix.Mkfifo(d+"/pipe", 0o600), unix.Mknod(d+"/deleted", unix.S_IFCHR, 0),
		unix.Setxattr(d+"/locked", "user.overlay.opaque", []byte("y"), 0), os.Chtimes(d+"/empty", time.Time{}, time.Unix(1e9, 7)), os.Chmod(d+"/locked/in", 0))
	time.Sleep(2 * clockTick)
	return d
}

func listing(t *testing.T, dir string) (lines []string) {
	t.Helper()
	must(t, inRoot(dir, func(root *fstree.Root) error {
		entries, err := scan(root)
		for _, e := range entries {
			if e.hasContent() {
				e.content, _ = readContent(root, &e, &bytes.Buffer{})
			} else if e.kind() == unix.S_IFCHR {
				e.Mtime = 0
			}
			lines = append(lines, fmt.Sprintf("%q %o %d %d %q %q %v %x", e.Path, e.Mode, e.Mtime, e.Size, e.Target, e.Attrs, e.Extents, e.Sum))
		}
		return err
	}))
	return lines
}

func equal(t *testing.T, want, got string) {
	t.Helper()
	if a, b := listing(t, want), listing(t, got); !slices.Equal(a, b) {
		t.Fatalf("want\n%s\ngot\n%s", strings.Join(a, "\n"), strings.Join(b, "\n"))
	}
}

func TestACopyIsWhole(t *testing.T) {
	from, to := oddFolder(t), folder(t)
	must(t, os.WriteFile(to+"/stale", nil, 0o644), Copy(from, to), Sync(to))
	equal(t, from, to)
	if n := len(listing(t, to)); n != 12 {
		t.Errorf("%d entries", n)
	}
}

type rig struct {
	*testing.T
	server *buckettest.Server
	bucket *Bucket
	key    []byte
	at     Pack
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, server: buckettest.Start(t), key: NewKey()}
	var err error
	r.bucket, err = OpenBucket(func(name string) string { return r.server.Env[name] })
	must(t, err, r.bucket.Check(t.Context()))
	return r
}

func (r *rig) open() *Archive {
	a, err := OpenArchive(r.bucket, "box", r.key, r.at)
	must(r.T, err)
	return a
}

// save returns how many bytes it sent.
func (r *rig) save(a *Archive, dir string, s Saving) int {
	r.Helper()
	before := r.server.Written
	s.Folders, s.Spool = map[string]string{"disk": dir}, r.TempDir()
	s.Commit = func(at Pack, _ time.Time) error {
		r.at = at
		return nil
	}
	must(r.T, a.Save(r.Context(), s))
	return r.server.Written - before
}

func (r *rig) restored() (*Archive, string) {
	r.Helper()
	a, dir := r.open(), folder(r.T)
	_, err := a.Restore(r.Context(), "disk", dir)
	must(r.T, err)
	return a, dir
}

var running = Saving{Freeze: func() (func(), error) { return func() {}, nil }}

func TestCheckpointsStoreOnlyChangesAndLeaveNothing(t *testing.T) {
	r, dir := newRig(t), oddFolder(t)
	a := r.open()
	r.save(a, dir, running)
	if sent := r.save(a, dir, running); sent != 0 {
		t.Errorf("%d bytes for no change", sent)
	}
	a, moved := r.restored()
	equal(t, dir, moved)
	for i := range 3 * maxPacks {
		must(t, os.WriteFile(fmt.Sprint(moved, "/new", i), noise(100), 0o644), os.WriteFile(moved+"/busy", noise(20_000), 0o644))
		if sent := r.save(a, moved, []Saving{running, {}}[i%2]); sent > 50_000 || len(a.index.Packs) > maxPacks {
			t.Fatalf("%d bytes and %d packs for a small change", sent, len(a.index.Packs))
		}
	}
	_, again := r.restored()
	equal(t, moved, again)
	if size := r.server.Size(); size > chunkSize+200_000 {
		t.Errorf("the bucket holds %d bytes", size)
	}
	for name, data := range r.server.Objects {
		if bytes.Contains(data, []byte("plain words")) {
			t.Errorf("%s can be read", name)
		}
	}
	must(t, r.bucket.RemoveAll(t.Context(), "box"))
	if len(r.server.Objects) > 0 {
		t.Errorf("%d objects are left", len(r.server.Objects))
	}
}

func TestTheLastCheckpointHasWritesThroughAMap(t *testing.T) {
	r, dir, began := newRig(t), folder(t), time.Now()
	file, err := os.Create(dir + "/mapped")
	must(t, err, file.Truncate(4096))
	defer file.Close()
	page, err := unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	page[0] = 1
	time.Sleep(2 * clockTick)
	a := r.open()
	r.save(a, dir, running)
	page[0] = 2
	must(t, unix.Munmap(page))
	r.save(a, dir, Saving{Since: began})
	_, moved := r.restored()
	equal(t, dir, moved)
}

func TestAFailedCheckpointLeavesTheLastOne(t *testing.T) {
	r, dir := newRig(t), folder(t)
	a := r.open()
	must(t, os.WriteFile(dir+"/a", []byte("first"), 0o644))
	r.save(a, dir, Saving{})
	must(t, os.WriteFile(dir+"/a", []byte("second"), 0o644))
	for _, down := range []bool{true, false} {
		r.server.SetDown(down)
		if a.Save(t.Context(), Saving{Folders: map[string]string{"disk": dir}, Commit: func(Pack, time.Time) error { return errors.New("not the owner") }}) == nil {
			t.Fatal("it was saved")
		}
	}
	_, moved := r.restored()
	if text, _ := os.ReadFile(moved + "/a"); string(text) != "first" {
		t.Errorf("%q", text)
	}
	for _, data := range r.server.Objects {
		data[len(data)/2] ^= 1
	}
	if _, err := r.open().Restore(t.Context(), "disk", moved); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a changed object: %v", err)
	}
}
