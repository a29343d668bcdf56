package gitdata

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A flavor is a version of git and a way to store a repository.
type flavor struct {
	name     string
	newest   bool
	format   Format
	reftable bool
}

var (
	systemGit  = flavor{"system", false, SHA1, false}
	newestGit  = flavor{"newest-sha256", true, SHA256, false}
	bothHashes = []flavor{systemGit, newestGit}
)

// A repo is a repository that real git works on.
type repo struct {
	flavor
	t               *testing.T
	program         string
	home, top, path string // path is the git directory
	clock           int64
}

func forEach(t *testing.T, flavors []flavor, test func(t *testing.T, r *repo)) {
	t.Parallel()
	for _, f := range flavors {
		t.Run(f.name, func(t *testing.T) { test(t, newRepo(t, f)) })
	}
}

func newRepo(t *testing.T, f flavor) *repo {
	program, err := exec.LookPath("git")
	if f.newest {
		program = os.Getenv("CORDON_TEST_NEW_GIT")
		if program == "" {
			t.Skip("needs a newer git")
		}
	} else if err != nil {
		t.Skip("needs git")
	}
	r := &repo{flavor: f, t: t, program: program, home: t.TempDir(), top: t.TempDir(), clock: 1_700_000_000}
	r.path = filepath.Join(r.top, ".git")
	args := []string{"init", "-q", "--template=", "-b", "main", "--object-format=" + map[Format]string{SHA1: "sha1", SHA256: "sha256"}[f.format]}
	if f.newest {
		args = append(args, "--ref-format="+map[bool]string{false: "files", true: "reftable"}[f.reftable])
	}
	config := "[gc]\nauto=0\n[maintenance]\nauto=false\n[core]\nfsync=none\n[user]\nname=Ann Lee\nemail=ann@example.test\n"
	must(t, os.WriteFile(filepath.Join(r.home, ".gitconfig"), []byte(config), 0o600))
	r.git(args...)
	return r
}

func (r *repo) try(input string, args ...string) (string, error) {
	r.clock++
	cmd := exec.Command(r.program, args...)
	date := fmt.Sprintf("%d -0330", r.clock)
	cmd.Dir, cmd.Stdin = r.top, strings.NewReader(input)
	cmd.Env = []string{"HOME=" + r.home, "PATH=/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_DATE=" + date, "GIT_COMMITTER_DATE=" + date}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("git %q: %w\n%s%s", args, err, out, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n"), err
}

func (r *repo) feed(input string, args ...string) string {
	r.t.Helper()
	out, err := r.try(input, args...)
	must(r.t, err)
	return out
}

func (r *repo) git(args ...string) string { r.t.Helper(); return r.feed("", args...) }
func (r *repo) id(name string) string     { r.t.Helper(); return r.git("rev-parse", name) }
func (r *repo) fsck()                     { r.t.Helper(); r.git("fsck", "--full", "--no-dangling") }

// write creates a file, by its path from the top of the working tree.
func (r *repo) write(name, content string) {
	r.t.Helper()
	path := filepath.Join(r.top, name)
	must(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	_ = os.Remove(path) // it may be read-only
	must(r.t, os.WriteFile(path, []byte(content), 0o600))
}

// commit commits files that hold their own names.
func (r *repo) commit(names ...string) string {
	r.t.Helper()
	for _, name := range names {
		r.write(name, name)
	}
	r.git("add", ".")
	r.git("commit", "-q", "--allow-empty", "-m", "add "+strings.Join(names, " "))
	return r.id("HEAD")
}

// object stores any bytes as a loose object.
func (r *repo) object(kind, content string) string {
	id := r.format.idOf(object{kind: kind, size: int64(len(content)), data: []byte(content)})
	r.write(looseName(id), deflated(fmt.Sprintf("%s %d\x00%s", kind, len(content), content)))
	return id
}

func looseName(id string) string { return ".git/objects/" + id[:2] + "/" + id[2:] }

func (r *repo) folder() Folder {
	packs, _ := filepath.Glob(filepath.Join(r.path, "objects/pack/*"))
	for i := range packs {
		packs[i] = filepath.Base(packs[i])
	}
	return Folder{Packs: packs, Open: func(name string) (Blob, error) {
		f, err := os.Open(filepath.Join(r.path, "objects", name))
		if err != nil {
			return nil, err
		}
		return FileBlob(f), nil
	}}
}

func (r *repo) store(more ...Folder) *Store {
	s := NewStore(r.format, 4<<30, append([]Folder{r.folder()}, more...)...)
	r.t.Cleanup(s.Close)
	return s
}

// save is the callback of WriteObjects.
func (r *repo) save(name string, content io.Reader, size int64) error {
	data, err := io.ReadAll(content)
	equal(r.t, int64(len(data)), size)
	r.write(".git/objects/"+name, string(data))
	return err
}

type memoryDir map[string][]byte

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// equal compares two values as they print, so nil is the same as empty.
func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got  %.3000s\nwant %.3000s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func sorted(list []string) []string { return slices.Sorted(slices.Values(list)) }
