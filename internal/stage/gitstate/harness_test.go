package gitstate

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// A flavor is a version of git and a way to store a repository.
type flavor struct {
	name     string
	newest   bool
	format   gitdata.Format
	reftable bool
}

var (
	systemGit  = flavor{"system", false, gitdata.SHA1, false}
	newestGit  = flavor{"newest-sha256", true, gitdata.SHA256, false}
	reftables  = []flavor{{"reftable", true, gitdata.SHA1, true}, {"reftable-sha256", true, gitdata.SHA256, true}}
	bothHashes = []flavor{systemGit, newestGit}
	allFlavors = slices.Concat(bothHashes, reftables)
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
	args := []string{"init", "-q", "--template=", "-b", "main", "--object-format=" + map[gitdata.Format]string{gitdata.SHA1: "sha1", gitdata.SHA256: "sha256"}[f.format]}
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

// dir returns a copy of the git directory, without its objects.
func (r *repo) dir() memoryDir {
	d := memoryDir{}
	must(r.t, fs.WalkDir(os.DirFS(r.path), ".", func(name string, e fs.DirEntry, err error) error {
		if name == "objects" {
			return fs.SkipDir
		}
		if err == nil && e.Type().IsRegular() {
			d[name], err = os.ReadFile(filepath.Join(r.path, name))
		}
		return err
	}))
	return d
}

// change carries out Change, and has git check the result.
func (r *repo) change(facts Facts, log *Stamp) Edit {
	r.t.Helper()
	edit := r.apply(facts, log)
	r.fsck()
	return edit
}

func (r *repo) apply(facts Facts, log *Stamp) Edit {
	r.t.Helper()
	edit, err := Change(r.dir(), r.format, facts, log)
	must(r.t, err)
	again, _ := Change(r.dir(), r.format, facts, log)
	equal(r.t, again, edit)
	for _, name := range edit.Remove {
		must(r.t, os.Remove(filepath.Join(r.path, name)))
	}
	for name, data := range edit.Write {
		r.write(".git/"+name, string(data))
	}
	return edit
}

type memoryDir map[string][]byte

func (d memoryDir) ReadFile(name string) ([]byte, error) {
	data, ok := d[name]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return data, nil
}

func (d memoryDir) Walk(folder string) ([]string, error) {
	return slices.DeleteFunc(sortedKeys(d), func(name string) bool { return !strings.HasPrefix(name, folder+"/") }), nil
}

// after returns d as an edit leaves it.
func (d memoryDir) after(edit Edit) memoryDir {
	d = maps.Clone(d)
	for _, name := range edit.Remove {
		delete(d, name)
	}
	maps.Copy(d, edit.Write)
	return d
}

// changed returns facts with changes made.
func changed(facts, changes Facts) Facts {
	facts = maps.Clone(facts)
	maps.Copy(facts, changes)
	maps.DeleteFunc(facts, func(_, value string) bool { return value == "" })
	return facts
}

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
