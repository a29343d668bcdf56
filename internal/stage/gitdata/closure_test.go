package gitdata

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func (r *repo) objectsOf(args ...string) []string {
	return sorted(strings.Fields(r.git(append([]string{"rev-list", "--objects", "--no-object-names"}, args...)...)))
}

// copyInto writes what tips need beyond known into another repository.
func (r *repo) copyInto(other *repo, tips, known []string) []string {
	r.t.Helper()
	s := r.store()
	ids, err := s.Closure(tips, nil, known)
	must(r.t, err)
	must(r.t, s.WriteObjects(ids, r.t.TempDir(), other.save))
	return ids
}

func TestWrittenObjectsCompleteARepository(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		ids := r.importHistory(rand.New(rand.NewPCG(3, 3)), 150, inOrder)
		r.git("-c", fmt.Sprint("repack.useDeltaBaseOffset=", r.newest), "repack", "-adfq")
		r.git("tag", "-m", "tag", "v1", ids[149])
		other := newRepo(t, r.flavor)
		var known []string
		for i, tip := range []string{ids[3], ids[8], ids[70], ids[72], ids[140], r.id("v1")} {
			written := r.copyInto(other, []string{tip}, known)
			needed := r.objectsOf(tip)
			equal(t, slices.DeleteFunc(written, func(id string) bool { return slices.Contains(needed, id) }), nil)
			other.git("update-ref", fmt.Sprint("refs/tags/t", i), tip)
			other.fsck()
			known = append(known, tip)
		}
		equal(t, r.copyInto(other, known, known), nil)

		whole, again := newRepo(t, r.flavor), newRepo(t, r.flavor)
		equal(t, sorted(r.copyInto(whole, ids, nil)), r.objectsOf("--branches"))
		r.copyInto(again, ids, nil)
		equal(t, again.folder().Packs, whole.folder().Packs)
		index, data := whole.packFiles()
		_, original := r.packFiles()
		if len(data) > len(original)*5/4 {
			t.Errorf("a pack of %d bytes became one of %d", len(original), len(data))
		}
		indexed := newRepo(t, r.flavor)
		indexed.feed(string(data), "index-pack", "--stdin", "--strict")
		equal(t, indexed.folder().Packs[:2], whole.folder().Packs)
		gits, _ := indexed.packFiles()
		equal(t, index, gits)
	})
}

// packFiles returns the content of a repository's only pack.
func (r *repo) packFiles() (index, data []byte) {
	names, _ := filepath.Glob(filepath.Join(r.path, "objects/pack/*.idx"))
	equal(r.t, len(names), 1)
	index, err1 := os.ReadFile(names[0])
	data, err2 := os.ReadFile(strings.TrimSuffix(names[0], "idx") + "pack")
	must(r.t, errors.Join(err1, err2))
	return index, data
}

func TestClosureLeavesOutWhatIsKnown(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		known := r.commit("a/b/c", "a/d", "e/f", "e/g")
		r.git("mv", "a/b", "e/moved")
		r.commit("e/new")
		tip, staged, absent := r.commit("a/later"), r.object("blob", "staged"), r.id("HEAD:a/d")
		got, err := r.store().Closure([]string{tip}, []string{staged}, []string{known})
		must(t, err)
		equal(t, sorted(got), sorted(append(r.objectsOf(tip, "--not", known), staged)))

		must(t, os.Remove(filepath.Join(r.top, looseName(absent)))) // as in a partial clone
		got, err = r.store().Closure(nil, []string{absent}, []string{known})
		must(t, err)
		equal(t, got, nil)
		_, err = r.store().Closure([]string{tip}, nil, nil)
		equal(t, errors.Is(err, ErrMissing) && strings.Contains(err.Error(), absent), true)
	})
}

func TestClosureRefusesWhatFsckDoes(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		const who = "A <a> 1 +0000\n"
		blob, tree := r.object("blob", "x"), r.object("tree", "")
		file := func(name string) string { return "100644 " + name + "\x00" + string(AppendID(nil, blob)) }
		folder := func(name string) string { return "40000 " + name + "\x00" + string(AppendID(nil, tree)) }
		head, tag := "tree "+tree+"\n", "object "+blob+"\ntype blob\ntag v\n"
		by := func(author string) string { return head + "author " + author + "\ncommitter " + who + "\n" }
		const sound, broken, forbidden = 0, 1, 2 // git only warns of what is forbidden
		for _, c := range []struct {
			kind, content string
			verdict       int
		}{
			{"tree", file("a.c") + folder("a") + file("b"), sound},
			{"tree", "0" + folder("padded"), sound},
			{"tree", folder("a") + file("a.c"), broken},
			{"tree", file("a") + file("a.c") + folder("a"), broken},
			{"tree", file("a")[:12], broken},
			{"tree", file(""), broken},
			{"tree", "40000 a\x00" + string(AppendID(nil, blob)), broken},
			{"tree", "120000" + file(".gitmodules")[6:], broken},
			{"tree", folder(".."), forbidden},
			{"tree", folder("."), forbidden},
			{"tree", folder(".GiT"), forbidden},
			{"tree", file("a/b"), forbidden},
			{"commit", by(" <> 0 -0000"), sound},
			{"commit", head + "author " + who + "committer " + who, sound},
			{"commit", by("<a> 1 +0000"), broken},
			{"commit", by("A <a> 01 +0000"), broken},
			{"commit", by("A <a> 1 +000"), broken},
			{"commit", by("A <a> 99999999999999999999 +0000"), broken},
			{"commit", by(who + "author A <a> 1 +0000"), broken},
			{"commit", by("A\x00 <a> 1 +0000"), broken},
			{"commit", head + "author " + who + "\n", broken},
			{"commit", head + "parent " + blob + "\nauthor " + who + "committer " + who, broken},
			{"commit", strings.Replace(by(who[:len(who)-1]), tree, blob, 1), broken},
			{"tag", tag + "\n", sound},
			{"tag", tag + "tagger " + who + "\n", sound},
			{"tag", tag + "tagger nobody\n\n", broken},
			{"tag", strings.Replace(tag, "blob", "tree", 1) + "\n", broken},
			{"tag", "object " + blob + "\ntype blob\n\n", broken},
		} {
			id := r.object(c.kind, c.content)
			_, err := r.store().Closure([]string{id}, nil, nil)
			_, gitErr := r.try("", "fsck", id)
			if errors.Is(err, ErrCorrupt) != (c.verdict != sound) || (err == nil) != (c.verdict == sound) || (gitErr != nil) != (c.verdict == broken) {
				t.Errorf("%q: got %v, and from git %v", c.content, err, gitErr)
			}
			must(t, os.Remove(filepath.Join(r.top, looseName(id))))
		}
	})
}

func TestBundleCanBeFetched(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		first, second := r.commit("a"), r.commit("b")
		tip := r.commit("c/d")
		r.git("tag", "-m", "tag", "v1", first)
		other := newRepo(t, r.flavor)
		fetch := func(refs map[string]string, known ...string) error {
			var bundle bytes.Buffer
			must(t, r.store().WriteBundle(&bundle, refs, known))
			other.write("bundle", bundle.String())
			_, err := other.try("", "fetch", "bundle", "refs/*:refs/got/*")
			for name, id := range refs {
				if err == nil {
					equal(t, other.id("refs/got/"+name[5:]), id)
				}
			}
			other.fsck()
			return err
		}
		later := map[string]string{"refs/heads/b": tip, "refs/heads/old": first, "refs/tags/v1": r.id("v1")}
		equal(t, strings.Contains(fmt.Sprint(fetch(later, second)), "prerequisite"), true)
		must(t, fetch(map[string]string{"refs/heads/a": second}))
		must(t, fetch(later, second, r.id("v1")))
		must(t, fetch(map[string]string{"refs/heads/same": tip}, tip))
	})
}

func TestBlobsThatDoNotCompressAreRead(t *testing.T) {
	t.Parallel()
	r, random := newRepo(t, systemGit), rand.NewChaCha8([32]byte{})
	contents := map[string]string{}
	for _, size := range []int{1, 4 << 10, 9 << 10, 32 << 10, 33 << 10, 65 << 10, 1 << 20} {
		content := make([]byte, size)
		_, _ = random.Read(content)
		r.write(fmt.Sprint(size), string(content))
		contents[r.git("hash-object", fmt.Sprint(size))] = string(content)
	}
	r.git("add", ".")
	for _, command := range [][]string{{"commit", "-qm", "loose"}, {"gc", "-q"}} {
		r.git(command...)
		for id, want := range contents {
			got, err := r.store().Content(id)
			must(t, err)
			equal(t, string(got) == want, true)
		}
	}
}

func TestLargeBlobsAreStreamed(t *testing.T) {
	t.Parallel()
	r, loose, packed := newRepo(t, systemGit), newRepo(t, systemGit), newRepo(t, systemGit)
	content := strings.Repeat("x", maxObjectSize+1)
	ids := []string{r.object("blob", content)}
	r.copyInto(loose, ids, nil)
	for i := range maxLooseObjects {
		ids = append(ids, r.object("blob", fmt.Sprint(i)))
	}
	r.copyInto(packed, ids, nil)
	r.write(looseName(ids[0]), deflated(fmt.Sprintf("blob %d\x00y%s", len(content), content[1:])))
	for _, other := range []*repo{loose, packed} {
		other.fsck()
		var got strings.Builder
		must(t, r.store(other.folder()).WriteContent(&got, ids[0]))
		equal(t, got.String() == content, true)
	}
	var got strings.Builder
	equal(t, errors.Is(r.store().WriteContent(&got, ids[0]), ErrCorrupt) && got.Len() == 0, true)
	equal(t, errors.Is(NewStore(SHA1, 1<<20, loose.folder()).WriteContent(io.Discard, ids[0]), ErrBudget), true)
}

func TestDeepDeltasAndDamagedPacks(t *testing.T) {
	t.Parallel()
	r, other := newRepo(t, systemGit), newRepo(t, systemGit)
	var script strings.Builder
	var ids []string
	for i := range 1000 { // fast-import makes each blob a delta of the one before
		content := numbers(30) + fmt.Sprint(i)
		fmt.Fprintf(&script, "blob\ndata %d\n%s\n", len(content), content)
		ids = append(ids, SHA1.idOf(object{kind: "blob", size: int64(len(content)), data: []byte(content)}))
	}
	r.feed(script.String(), "fast-import", "--quiet", "--depth=4095")
	_, err := r.store().Content(ids[999])
	must(t, err)
	r.copyInto(other, ids, nil)
	equal(t, strings.Contains(other.git("verify-pack", "-s", ".git/objects/pack/"+other.folder().Packs[0]), "chain length = 999"), true)

	_, data := r.packFiles()
	data[30] ^= 1
	r.write(".git/objects/pack/"+r.folder().Packs[1], string(data))
	_, err = r.store().Content(ids[999])
	equal(t, errors.Is(err, ErrCorrupt), true)
	repaired := newRepo(t, systemGit)
	must(t, r.store(other.folder()).WriteObjects(ids[900:], t.TempDir(), repaired.save))
	must(t, r.store(other.folder()).WriteObjects(ids[:200], t.TempDir(), repaired.save))
	repaired.fsck()
}

func TestTreeBombIsCutShort(t *testing.T) {
	t.Parallel()
	r := newRepo(t, systemGit)
	mode, id := "100644", r.object("blob", "x")
	for range 60 {
		raw := string(AppendID(nil, id))
		mode, id = "40000", r.object("tree", mode+" a\x00"+raw+mode+" b\x00"+raw)
	}
	commit := r.git("commit-tree", "-m", "bomb", id)
	ids, err := r.store().Closure([]string{commit}, nil, nil)
	must(t, err)
	equal(t, len(ids), 62)
	_, err = NewStore(SHA1, 1<<22, r.folder()).Files(commit)
	equal(t, errors.Is(err, ErrBudget), true)
}
