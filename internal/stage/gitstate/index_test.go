package gitstate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// index returns the facts about the index, having checked them against what git says.
func (r *repo) index() Facts {
	r.t.Helper()
	facts, err := ReadIndex(r.dir(), r.format)
	must(r.t, err)
	want := Facts{}
	for line := range strings.Lines(r.git("ls-files", "--stage", "--sparse", "-v")) {
		value, path, _ := strings.Cut(strings.TrimPrefix(strings.TrimSuffix(line[2:], "\n"), "0"), "\t")
		if path == "intended" {
			value += " intent-to-add"
		}
		value += map[byte]string{'h': " assume-valid", 'S': " skip-worktree"}[line[0]]
		want[indexPrefix+path] = strings.TrimPrefix(want[indexPrefix+path]+","+value, ",")
	}
	equal(r.t, facts, want)
	return facts
}

func TestIndexOfEveryLayout(t *testing.T) {
	for name, commands := range map[string][]string{
		"version 3": {},
		"version 4": {"config index.threads 2", "config index.recordOffsetTable true", "update-index --index-version 4"},
		"no hash":   {"config index.skipHash true", "update-index --untracked-cache", "status"},
		"split":     {"config splitIndex.maxPercentChange 100", "update-index --split-index"},
	} {
		t.Run(name, func(t *testing.T) {
			forEach(t, bothHashes, func(t *testing.T, r *repo) {
				equal(t, r.index(), nil)
				r.commit("a", "a.c", "b/c", "b/d", "e", "f", "g")
				a, e := r.id(":a"), r.id(":e")
				var many strings.Builder
				for i := range 200 {
					fmt.Fprintf(&many, "100644 %s 0\tmany/%03d\n", a, i)
				}
				r.feed(many.String()+"120000 "+a+" 0\t"+strings.Repeat("long/", 900)+"x\n", "update-index", "--index-info")
				for _, command := range commands {
					r.git(strings.Fields(command)...)
				}
				r.write("intended", "")
				r.git("add", "-N", "intended")
				r.git("rm", "-q", "--cached", "g", "many/0*", "many/1[0-4]*")
				r.git("update-index", "--assume-unchanged", "e")
				r.git("update-index", "--skip-worktree", "f")
				r.feed("100644 "+a+" 1\tboth\n100755 "+e+" 3\tboth\n", "update-index", "--index-info")
				before, cached := r.index(), r.git("ls-files", "--debug", "a.c", "b/c")
				equal(t, IndexFiles(before["index/both"]), []gitdata.File{{Mode: gitdata.ModeFile, ID: a}, {Mode: gitdata.ModeExecutable, ID: e}})
				equal(t, IndexFiles(before["index/intended"]), nil)
				equal(t, before["index/a"], IndexValue(gitdata.File{Mode: gitdata.ModeFile, ID: a}))

				changes := Facts{
					"index/a": "", "index/a/b": before["index/f"], "index/b/d": before["index/a"], "index/a.c": before["index/a.c"],
					"index/b": before["index/both"], "index/both": before["index/e"], "index/z": IndexValue(gitdata.File{Mode: gitdata.ModeGitlink, ID: a}),
				}
				equal(t, r.change(changes, nil).Locks, []string{"index.lock"})
				equal(t, r.index(), changed(before, changes))
				equal(t, r.git("ls-files", "--debug", "a.c", "b/c")[:100], cached[:100])
				equal(t, strings.Contains(r.git("ls-files", "--debug", "b/d"), "mtime: 0:0"), true)
				equal(t, r.change(changes, nil), Edit{})
			})
		})
	}
}

func TestSparseIndex(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		r.commit("in/a", "out/b", "top")
		r.git("sparse-checkout", "set", "--cone", "--sparse-index", "in")
		before := r.index()
		equal(t, IndexFiles(before["index/out/"]), []gitdata.File{{Mode: gitdata.ModeTree, ID: r.id("HEAD:out")}})
		changes := Facts{"index/in/new": before["index/top"]}
		r.apply(changes, nil)
		equal(t, r.index(), changed(before, changes))
		r.git("write-tree") // or fsck misses the trees of a sparse index, even of one that git wrote
		r.fsck()
		equal(t, r.git("diff", "--cached", "--name-only"), "in/new")
		for key, with := range map[string]string{"index/out/c": "index/out/", "index/out": "index/out/", "index/in": "index/in/a", "index/top/x": "index/top"} {
			_, err := Change(r.dir(), r.format, Facts{key: before["index/top"]}, nil)
			var clash *ClashError
			equal(t, errors.As(err, &clash), true)
			equal(t, *clash, ClashError{key, with})
		}
	})
}

func TestIndexPathsThatGitRefuses(t *testing.T) {
	t.Parallel()
	r := newRepo(t, systemGit)
	id := r.git("hash-object", "-w", "--stdin")
	for _, path := range []string{"a", ".gitx", "a/...", "git~2", "/a", "a/", "a//b", "../a", "a/./b", ".git", "a/.GIT/config", ".git./a", "GIT~1/a"} {
		_, gitErr := r.try("", "update-index", "--add", "--replace", "--cacheinfo", "100644", id, path)
		_, changeErr := Change(memoryDir{}, gitdata.SHA1, Facts{indexPrefix + path: IndexValue(gitdata.File{Mode: gitdata.ModeFile, ID: id})}, nil)
		entries, _ := parseIndexValue(path, IndexValue(gitdata.File{Mode: gitdata.ModeFile, ID: id}))
		_, readErr := ReadIndex(memoryDir{"index": (&indexFile{entries: entries}).encode(gitdata.SHA1)}, gitdata.SHA1)
		if (changeErr == nil) != (gitErr == nil) || (readErr == nil) != (gitErr == nil) {
			t.Errorf("%q: got %v and %v, and from git %v", path, changeErr, readErr, gitErr)
		}
	}
}

func TestRefreshedIndexIsCleanToGit(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		r.commit("a", "b/c")
		for i, version := range []string{"2", "4"} {
			r.git("update-index", "--index-version", version)
			stale, then := r.dir()["index"], time.Unix(1e9+int64(i), 5)
			must(t, os.Chtimes(filepath.Join(r.top, "b/c"), then, then))
			equal(t, r.git("diff-files", "--name-only"), "b/c")
			r.git("update-index", "--refresh")
			fresh, stats := r.dir()["index"], map[string]Stat{}
			RefreshIndex(fresh, r.format, func(path []byte, cached Stat) (Stat, bool) {
				stats[string(path)] = cached
				return Stat{}, false
			})
			equal(t, []int64{stats["b/c"].Mtime, int64(stats["b/c"].Size)}, []int64{then.UnixNano(), 3})
			got := RefreshIndex(stale, r.format, func(path []byte, _ Stat) (Stat, bool) { return stats[string(path)], true })
			equal(t, got, fresh)
			equal(t, string(stale) != string(fresh), true)
		}
		r.git("update-index", "--split-index")
		split := r.dir()["index"]
		equal(t, RefreshIndex(split, r.format, func([]byte, Stat) (Stat, bool) { return Stat{}, true }), split)
	})
}

func largeIndex(b *testing.B) memoryDir {
	facts := Facts{}
	for i := range 15000 {
		facts[fmt.Sprintf("index/src/package%d/some_file_%d.go", i/20, i)] = IndexValue(gitdata.File{Mode: gitdata.ModeFile, ID: fmt.Sprintf("%040x", i+1)})
	}
	edit, err := Change(memoryDir{}, gitdata.SHA1, facts, nil)
	must(b, err)
	return edit.Write
}

func BenchmarkReadIndex(b *testing.B) {
	d := largeIndex(b)
	for b.Loop() {
		_, err := ReadIndex(d, gitdata.SHA1)
		must(b, err)
	}
}

func BenchmarkRefreshIndex(b *testing.B) {
	d := largeIndex(b)
	for b.Loop() {
		RefreshIndex(d["index"], gitdata.SHA1, func([]byte, Stat) (Stat, bool) { return Stat{Size: 1}, true })
	}
}
