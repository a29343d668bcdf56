package difftest

import (
	"fmt"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
)

// activities is what either side may do, and how often. Many fail in some states, as they would for a person.
//
// TOKEN becomes a new unique word. FILE, DIR and BRANCH become one that exists, and
// NEWFILE, NEWDIR and NEWBRANCH one of a few names, so that the two sides often meet.
var activities = []struct {
	weight int
	script string
}{
	{8, "echo TOKEN >>FILE"},
	{4, "sed -i '1i TOKEN' FILE"},
	{3, "sed -i '3c TOKEN' FILE"},
	{3, "{ echo TOKEN; cat FILE; } >FILE.swp && mv FILE.swp FILE"},
	{4, "echo TOKEN >>NEWFILE"},
	{1, "mkdir -p NEWDIR && echo TOKEN >>NEWDIR/n"},
	{2, "rm FILE"},
	{1, "rm -r DIR"},
	{1, "chmod +x FILE"},
	{1, "ln -s TOKEN link"},
	{1, "rm FILE && mkdir FILE && echo TOKEN >FILE/in"},
	{1, "rm -r DIR && echo TOKEN >DIR"},
	{2, "mv -T DIR NEWDIR"},
	{2, "git mv DIR NEWDIR"},
	{1, "git mv FILE NEWFILE"},
	{4, "echo TOKEN >>FILE; git add FILE"},
	{1, "echo TOKEN >>FILE; git add FILE; sed -i '$c TOKEN' FILE"},
	{1, "git add -A"},
	{1, "git reset"},
	{10, "echo TOKEN >>FILE; git commit -am TOKEN"},
	{3, "sed -i '1i TOKEN' FILE; git commit -m TOKEN FILE"},
	{4, "echo TOKEN >>NEWFILE; git add -A; git commit -m TOKEN"},
	{2, "git commit -a --amend -m TOKEN"},
	{1, "git reset --hard HEAD~"},
	{1, "git reset --soft HEAD~"},
	{1, "git checkout -- FILE"},
	{5, "git checkout BRANCH --"},
	{4, "git checkout -b NEWBRANCH"},
	{1, "git checkout --detach BRANCH"},
	{1, "git branch NEWBRANCH BRANCH"},
	{3, "git branch -D BRANCH"},
	{1, "git branch -m BRANCH NEWBRANCH"},
	{1, "git tag -f v1"},
	{1, "git tag -a v2 -m TOKEN"},
	{3, "git merge -m TOKEN BRANCH || git merge --abort"},
	{2, "git merge -m TOKEN BRANCH || git commit -am TOKEN"},
	{1, "git merge --no-ff --no-commit BRANCH"},
	{1, "echo TOKEN >>b; git commit -am TOKEN; git merge topic"},
	{3, "git rebase BRANCH || git rebase --abort"},
	{1, "echo TOKEN >>b; git commit -am TOKEN; git rebase topic"},
	{4, "echo TOKEN >>FILE; git stash -m TOKEN"},
	{1, "git stash -u -m TOKEN"},
	{2, "git stash pop"},
	{1, "git stash drop"},
	{1, "git gc"},
	{2, "git reflog expire --expire-unreachable=now HEAD BRANCH; git gc --prune=now"},
	{1, "git pack-refs --all"},
	{1, "git status"},
}

// endings finish a merge or a rebase that was left open.
var endings = []string{
	"git merge --abort || git rebase --abort",
	"git add -A; git rebase --continue || git commit -m TOKEN",
}

var placeholder = regexp.MustCompile(`TOKEN|(NEW)?(FILE|DIR|BRANCH)`)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// weighted returns an index below n.
func weighted(r *rand.Rand, n int, weight func(int) int) int {
	total := 0
	for i := range n {
		total += weight(i)
	}
	i := 0
	for left := r.IntN(total); left >= weight(i); i++ {
		left -= weight(i)
	}
	return i
}

// drawActivity returns a script of a few lines for one side.
func (w *world) drawActivity(who *side) string {
	var lines []string
	if len(who.now.progress()) > 0 && w.chance(50) {
		lines = append(lines, w.fillIn(who, pick(w.rand, endings...)))
	}
	for range 1 + w.rand.IntN(3) {
		i := weighted(w.rand, len(activities), func(i int) int { return activities[i].weight })
		lines = append(lines, w.fillIn(who, activities[i].script))
	}
	return strings.Join(lines, "\n")
}

func (w *world) fillIn(who *side, script string) string {
	files, dirs, branches := []string{"a"}, []string{"src"}, []string{"topic"}
	for _, name := range sorted(who.now.files) {
		files = append(files, name)
		dirs = append(dirs, path.Dir(name))
	}
	for _, name := range sorted(who.now.refs) {
		if short, ok := strings.CutPrefix(name, "refs/heads/"); ok {
			branches = append(branches, short)
		}
	}
	chosen := map[string]string{
		"FILE":      pick(w.rand, slices.DeleteFunc(files, func(name string) bool { return strings.HasPrefix(who.now.files[name], "12") && name != "a" })...),
		"DIR":       pick(w.rand, slices.DeleteFunc(dirs, func(name string) bool { return name == "." })...),
		"BRANCH":    pick(w.rand, branches...),
		"NEWFILE":   pick(w.rand, "x", "y", "src/z", "doc/z"),
		"NEWDIR":    pick(w.rand, "pkg", "src/sub", "notes"),
		"NEWBRANCH": pick(w.rand, "feat", "fix", "wip/one"),
	}
	return placeholder.ReplaceAllStringFunc(script, func(name string) string {
		if name != "TOKEN" {
			return chosen[name]
		}
		w.tokens++
		return fmt.Sprint("=", who.name, w.tokens)
	})
}
