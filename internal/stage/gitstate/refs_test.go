package gitstate

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

var stamp = &Stamp{Name: "Cor<don", Email: "c@example.test", Time: time.Unix(1_800_000_000, 0).In(time.FixedZone("", -9000)), Message: "apply\na run"}

// refs returns the facts about refs, having checked them against what git says.
func (r *repo) refs() Facts {
	r.t.Helper()
	facts, malformed, err := ReadRefs(r.dir(), r.format)
	must(r.t, err)
	equal(r.t, malformed, nil)
	want := Facts{}
	for line := range strings.Lines(r.git("for-each-ref", "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		want[name] = value
	}
	branch, err := r.try("", "symbolic-ref", "HEAD")
	want["HEAD"] = "ref: " + branch
	if err != nil {
		want["HEAD"] = r.id("HEAD")
	}
	if want[stashRef] != "" {
		for line := range strings.Lines(r.git("stash", "list", "--date=raw", "--format=%H %gn <%ge> %gd%x09%gs")) {
			id, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			want[stashPrefix+id] = strings.NewReplacer("stash@{", "", "}", "").Replace(value)
		}
	}
	delete(want, stashRef)
	equal(r.t, facts, want)
	return facts
}

func TestRefChangesAgreeWithGit(t *testing.T) {
	longtest.Mark(t)
	forEach(t, allFlavors, func(t *testing.T, r *repo) {
		rng := rand.New(rand.NewPCG(4, 4))
		ids := []string{r.commit("a"), r.commit("b"), r.commit("c")}
		r.git("tag", "-m", "tag", "annotated")
		var script strings.Builder
		for i := range 400 { // enough for several blocks and their indexes
			fmt.Fprintf(&script, "create refs/heads/n%d %s\n", i, ids[i%3])
		}
		r.feed(script.String(), "update-ref", "--stdin")
		r.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/heads/main")
		for round := range 5 {
			if round%2 == 0 {
				r.git("pack-refs", "--all")
			}
			r.git("branch", "-f", fmt.Sprint("n", rng.IntN(40)), ids[rng.IntN(3)])
			changes := Facts{"HEAD": []string{ids[0], "ref: refs/heads/main"}[round%2]}
			for range 1 + 20*round {
				changes[fmt.Sprint("refs/heads/n", rng.IntN(450))] = append(ids, "")[rng.IntN(4)]
			}
			want := changed(r.refs(), changes)
			r.change(changes, stamp)
			equal(t, r.refs(), want)
			equal(t, r.change(changes, stamp), Edit{})
		}
		equal(t, r.id("annotated^{}"), ids[2])
		r.change(Facts{"refs/tags/annotated": "", "refs/tags/copy": r.id("annotated")}, nil)
		equal(t, r.id("copy^{}"), ids[2])
		r.refs()
	})
}

func TestReflogs(t *testing.T) {
	forEach(t, allFlavors, func(t *testing.T, r *repo) {
		first, second := r.commit("a"), r.commit("b")
		r.git("branch", "side")
		log := func(name string) []string {
			return strings.Split(r.git("log", "-g", "--date=raw", "--format=%H %gn <%ge> %gd %gs", name), "\n")
		}
		edit := r.change(Facts{"refs/heads/main": first, "refs/heads/side": ""}, stamp)
		locks := []string{"HEAD.lock", "packed-refs.lock", "refs/heads/main.lock", "refs/heads/side.lock"}
		if r.reftable {
			locks = []string{"reftable/tables.list.lock"}
		}
		equal(t, edit.Locks, locks)
		for _, name := range []string{"HEAD", "main"} {
			equal(t, log(name)[0], first+" Cor don <c@example.test> "+name+"@{1800000000 -0230} apply a run")
			equal(t, len(log(name)), 3)
			equal(t, r.id(name+"@{1}"), second)
		}
		_, err := r.try("", "reflog", "exists", "refs/heads/side")
		equal(t, err != nil, true)

		r.change(Facts{"refs/heads/side": second, "HEAD": "ref: refs/heads/side"}, stamp)
		equal(t, []int{len(log("HEAD")), len(log("main")), len(log("side"))}, []int{4, 3, 1})
		r.change(Facts{"refs/heads/side": first}, nil)
		equal(t, len(log("side")), 1)
	})
}

func TestStashEntriesComeAndGo(t *testing.T) {
	forEach(t, allFlavors, func(t *testing.T, r *repo) {
		r.commit("a")
		var keys []string
		for i := range 4 {
			r.write("a", fmt.Sprint(i))
			r.git("stash", "-m", fmt.Sprint("work ", i))
			keys = append(keys, stashPrefix+r.id("stash"))
		}
		r.git("pack-refs", "--all")
		all, list, log := r.refs(), r.git("stash", "list"), r.dir()["logs/refs/stash"]
		for _, drop := range [][]int{{1}, {3}, {0, 2}, {0, 1, 2, 3}} {
			gone, back := Facts{}, Facts{}
			for _, i := range drop {
				gone[keys[i]], back[keys[i]] = "", all[keys[i]]
			}
			r.change(gone, stamp)
			equal(t, r.refs(), changed(all, gone))
			r.change(back, stamp)
			equal(t, r.git("stash", "list"), list)
			equal(t, r.dir()["logs/refs/stash"], log)
			equal(t, stashPrefix+r.id("stash"), keys[3])
		}
		r.git("stash", "drop", "stash@{1}")
		r.git("stash", "pop")
		equal(t, r.refs(), changed(all, Facts{keys[2]: "", keys[3]: ""}))
	})
}

func TestRefsThatGitCannotHold(t *testing.T) {
	forEach(t, allFlavors, func(t *testing.T, r *repo) {
		id := r.commit("a")
		r.git("branch", "a")
		r.git("branch", "b/c")
		for key, with := range map[string]string{"refs/heads/a/b/c": "refs/heads/a", "refs/heads/b": "refs/heads/b/c"} {
			_, err := Change(r.dir(), r.format, Facts{key: id}, nil)
			var clash *ClashError
			equal(t, errors.As(err, &clash), true)
			equal(t, *clash, ClashError{key, with})
		}
		for key, value := range map[string]string{
			"config": id, "refs/../config": id, "refs/stash": id, "HEAD": "ref: ../x", "refs/heads/x": id[1:],
			"refs/heads/y": zeroID(r.format), "stash/" + id: "A <a> 1 +0000\tx\ny", "stash/x": "A <a> 1 +0000\tx",
		} {
			_, err := Change(r.dir(), r.format, Facts{key: value}, nil)
			equal(t, err, badFact(key))
		}
		r.change(Facts{"refs/heads/a": "", "refs/heads/a/b": id}, stamp)
		equal(t, r.refs()["refs/heads/a/b"], id)
	})
}

func TestRefNamesAndMalformedFiles(t *testing.T) {
	t.Parallel()
	r := newRepo(t, systemGit)
	for _, name := range strings.Split("a|é|a.b|@|-a|a./b|a.|.a|a/.b|a..b|a.lock|a.lock/b|a b|a~|a^|a:|a?|a*|a[|a\\|a@{|a/|a//b|a\x7f", "|") {
		_, err := r.try("", "check-ref-format", "refs/"+name)
		if gitdata.IsRefName("refs/"+name) != (err == nil) {
			t.Errorf("%q: git says %v", name, err)
		}
	}
	id := strings.Repeat("ab", 20)
	d := memoryDir{
		"HEAD": []byte("ref:refs/heads/a \n"), "refs/heads/a": []byte(strings.ToUpper(id) + "\r\n"), "refs/heads/a.lock": nil,
		"refs/heads/b c": []byte(id), "refs/heads/empty": nil, "refs/heads/long": []byte(id + id[:24]), "packed-refs": []byte(id + " refs/heads/empty\n"),
	}
	facts, malformed, err := ReadRefs(d, gitdata.SHA1)
	must(t, err)
	equal(t, facts, Facts{"HEAD": "ref: refs/heads/a", "refs/heads/a": id})
	equal(t, malformed, []string{"refs/heads/b c", "refs/heads/empty", "refs/heads/long"})
	for _, packed := range []string{id + " refs/a", "^" + id + "\n", id + " refs/a~\n", "# pack-refs with: sorted \n" + id + " refs/b\n" + id + " refs/a\n"} {
		_, _, err := ReadRefs(memoryDir{"packed-refs": []byte(packed)}, gitdata.SHA1)
		equal(t, err, errPackedRefs)
	}
}

func TestReftableRootRefsAndDamage(t *testing.T) {
	forEach(t, reftables, func(t *testing.T, r *repo) {
		id := r.commit("a")
		r.git("update-ref", "ORIG_HEAD", id)
		r.git("update-ref", "CHERRY_PICK_HEAD", id)
		d := r.dir()
		facts, _, err := ReadRefs(d, r.format)
		must(t, err)
		equal(t, sortedKeys(facts), []string{"CHERRY_PICK_HEAD", "HEAD", "refs/heads/main"})
		r.change(Facts{"CHERRY_PICK_HEAD": "", "REVERT_HEAD": id}, nil)
		equal(t, r.git("for-each-ref", "--include-root-refs", "--format=%(refname)", "*_HEAD"), "ORIG_HEAD\nREVERT_HEAD")

		table := "reftable/" + strings.Fields(string(d[tablesList]))[0]
		for name, content := range map[string][]byte{table: d[table][:len(d[table])-1], tablesList: []byte("../HEAD\n")} {
			_, _, err := ReadRefs(d.after(Edit{Write: map[string][]byte{name: content}}), r.format)
			equal(t, errors.Is(err, errReftable), true)
		}
	})
}

func TestLinkedWorktree(t *testing.T) {
	forEach(t, allFlavors, func(t *testing.T, r *repo) {
		first, second := r.commit("a"), r.commit("b")
		r.git("worktree", "add", "-b", "side", "linked")
		own := *r
		own.path = filepath.Join(r.path, "worktrees/linked")
		facts, _, err := ReadRefs(own.dir(), r.format)
		must(t, err)
		equal(t, facts, Facts{"HEAD": "ref: refs/heads/side"})
		edit, err := Change(own.dir(), r.format, Facts{"HEAD": first, "refs/bisect/bad": second}, stamp)
		must(t, err)
		for name, data := range edit.Write {
			r.write(".git/worktrees/linked/"+name, string(data))
		}
		r.fsck()
		equal(t, r.git("-C", "linked", "rev-parse", "HEAD", "refs/bisect/bad"), first+"\n"+second)
		equal(t, r.id("HEAD"), second)
	})
}

func TestIsStateFile(t *testing.T) {
	for _, name := range []string{"HEAD", "refs/heads/a", "packed-refs", "reftable/tables.list", "logs/refs/stash", "index", "sharedindex.ab"} {
		equal(t, IsStateFile(name), true)
	}
	for _, name := range []string{"ORIG_HEAD", "logs/HEAD", "index.lock", "refsx", "sharedindex.a/b", "worktrees/a/HEAD"} {
		equal(t, IsStateFile(name), false)
	}
}

func TestGitCanMergeTheLongestReftableRecord(t *testing.T) {
	forEach(t, reftables, func(t *testing.T, r *repo) {
		key := stashPrefix + r.commit("a")
		entry := func(length int) Facts { return Facts{key: "A <a> 1 +0000\t" + strings.Repeat("x", length)} }
		_, err := Change(r.dir(), r.format, entry(defaultBlockSize), nil)
		equal(t, strings.Contains(fmt.Sprint(err), "too long"), true)
		r.change(entry(maxRecordSize-2*int(r.format)-30), nil)
		r.git("pack-refs", "--all")
		r.refs()
	})
}
