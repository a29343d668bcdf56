package content

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string) *Store {
	s := Open(dir)
	t.Cleanup(s.Close)
	return s
}

func newStore(t testing.TB) *Store {
	return open(t, filepath.Join(t.TempDir(), "snapshots", "project", "content"))
}

func put(t testing.TB, s *Store, data []byte) Digest {
	t.Helper()
	d, err := s.Put(data)
	must(t, err)
	return d
}

func large(word string) []byte { return bytes.Repeat([]byte(word), MaxPacked/len(word)+1) }

// copied returns what CopyTo writes.
func copied(t *testing.T, s *Store, d Digest) ([]byte, error) {
	f, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer f.Close()
	if err := s.CopyTo(f, d, true); err != nil {
		return nil, err
	}
	return os.ReadFile(f.Name())
}

func wantContent(t *testing.T, s *Store, d Digest, want []byte) {
	t.Helper()
	read, readErr := s.Read(d, int64(len(want)))
	written, copyErr := copied(t, s, d)
	blob, getErr := s.Get(d)
	must(t, errors.Join(readErr, copyErr, getErr))
	defer blob.Close()
	got, err := io.ReadAll(blob)
	if err != nil || !bytes.Equal(read, want) || !bytes.Equal(written, want) || !bytes.Equal(got, want) {
		t.Fatalf("got %.20q, %.20q and %.20q, want %.20q: %v", read, written, got, want, err)
	}
}

func wantFailure(t *testing.T, s *Store, d Digest, want error) {
	t.Helper()
	if _, err := copied(t, s, d); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func onlyPack(t testing.TB, s *Store) (path string, data []byte) {
	t.Helper()
	paths, _ := filepath.Glob(s.dir + "/*/*" + packSuffix)
	if len(paths) != 1 {
		t.Fatalf("packs: %v", paths)
	}
	data, err := os.ReadFile(paths[0])
	must(t, err)
	return paths[0], data
}

func TestContentsComeBackAndAreStoredOnce(t *testing.T) {
	s := newStore(t)
	for _, data := range [][]byte{{}, []byte("small"), make([]byte, MaxPacked), large("large"), append(make([]byte, 17<<20), 1)} {
		d := put(t, s, data)
		wantContent(t, s, d, data)
		must(t, s.Flush())
		wantContent(t, open(t, s.dir), d, data)
		must(t, s.Sync())
		packs, files := s.Files()
		other := open(t, s.dir)
		again, err := other.PutReader(bytes.NewReader(data), int64(len(data)))
		must(t, errors.Join(err, other.Sync()))
		if p, f := s.Files(); again != d || p != packs || f != files {
			t.Fatalf("%d bytes were stored twice", len(data))
		}
		if _, err := s.Read(d, int64(len(data))-1); err == nil {
			t.Fatalf("%d bytes were read past a limit", len(data))
		}
	}
	wantFailure(t, s, Digest{1}, ErrMissing)
}

func TestNoDamagedPackIsRead(t *testing.T) {
	s := newStore(t)
	d := put(t, s, []byte("content"))
	must(t, s.Sync())
	path, whole := onlyPack(t, s)
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:i]} {
			must(t, os.WriteFile(path, damaged, 0o600))
			s.Close()
			if data, err := s.Read(d, MaxPacked); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrMissing) {
				t.Fatalf("with damage at byte %d: %q, %v", i, data, err)
			}
		}
	}
}

func TestADamagedLargeContentIsNotCopied(t *testing.T) {
	s := newStore(t)
	d := put(t, s, large("one"))
	must(t, os.WriteFile(s.largePaths(d)[0], large("two"), 0o600))
	wantFailure(t, s, d, ErrDamaged)
}

func TestAddingAgainMendsDamage(t *testing.T) {
	s := newStore(t)
	first, second := put(t, s, []byte("first")), put(t, s, []byte("second"))
	must(t, s.Sync())
	path, data := onlyPack(t, s)
	data[0] ^= 1
	must(t, os.WriteFile(path, data, 0o600))
	wantFailure(t, s, first, ErrDamaged)
	other := open(t, s.dir)
	put(t, other, []byte("first"))
	must(t, other.Sync())
	for range 10 { // the packs are tried in any order
		wantContent(t, open(t, s.dir), first, []byte("first"))
	}
	must(t, s.Collect(map[Digest]bool{first: true, second: true}))
	wantContent(t, s, first, []byte("first"))
	wantContent(t, s, second, []byte("second"))
}

func TestAfterARebootOnlyWhatIsWholeCounts(t *testing.T) {
	s := newStore(t)
	small, whole, torn := put(t, s, []byte("small")), put(t, s, large("whole")), put(t, s, large("torn"))
	must(t, errors.Join(s.Flush(), os.Truncate(s.largePaths(torn)[0], 5), os.Rename(s.fresh, s.fresh+"-earlier")))
	s.Close()
	wantContent(t, s, small, []byte("small"))
	wantContent(t, s, whole, large("whole"))
	wantFailure(t, s, torn, ErrMissing)
}

func TestCollect(t *testing.T) {
	s := newStore(t)
	kept, live := map[Digest][]byte{}, map[Digest]bool{}
	var dead []Digest
	for i := range 3 {
		for _, data := range [][]byte{fmt.Append(nil, "live", i), large(fmt.Sprint("live", i))} {
			d := put(t, s, data)
			kept[d], live[d] = data, true
			dead = append(dead, put(t, s, append(data[:len(data):len(data)], "dead"...)))
		}
		must(t, s.Flush())
	}
	reader := open(t, s.dir)
	if !reader.Has(dead[0]) {
		t.Fatal("a flushed content is missing")
	}
	must(t, s.Collect(live))
	reader.Reload()
	for _, store := range []*Store{s, reader} {
		for d, data := range kept {
			wantContent(t, store, d, data)
		}
		for _, d := range dead {
			wantFailure(t, store, d, ErrMissing)
		}
	}
	onlyPack(t, s)
}

func TestConcurrentUse(t *testing.T) {
	first := newStore(t)
	stores := []*Store{first, open(t, first.dir)}
	var workers sync.WaitGroup
	for worker := range 6 {
		workers.Go(func() {
			s := stores[worker%2]
			for i := range 60 {
				data := fmt.Append(nil, i, worker%3)
				if i%25 == 0 {
					data = large(string(data))
				}
				d, err := s.Put(data)
				from := s
				if i%10 == 0 {
					err, from = errors.Join(err, s.Sync()), stores[1-worker%2]
				}
				got, readErr := from.Read(d, 2*MaxPacked)
				if err != nil || readErr != nil || !bytes.Equal(got, data) {
					t.Errorf("content %d: got %.20q, %v, %v", i, got, err, readErr)
				}
			}
		})
	}
	workers.Wait()
}
