package difftest

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

type set[T comparable] = map[T]bool

// An item is one thing that a side has in one place: a token in its files or its
// index, an entry of its stash, or a commit in the history of a ref or a detached HEAD.
type item struct{ place, value string }

// The places, beside refs.
const (
	inFiles = "the files"
	inIndex = "the index"
	inStash = "the stash"
	onHead  = "HEAD"
)

func (it item) isToken() bool { return it.place == inFiles || it.place == inIndex }

func (it item) isOnLanding() bool { return strings.HasPrefix(it.place, "refs/heads/cordon/") }

var token = regexp.MustCompile(`=[a-z]+[0-9]+`)

func (files tree) tokens() set[string] {
	found := set[string]{}
	for _, content := range files {
		for _, word := range token.FindAllString(content, -1) {
			found[word] = true
		}
	}
	return found
}

// pathOf returns the file that has a token, or "".
func pathOf(files tree, word string) string {
	for _, path := range sorted(files) {
		if strings.Contains(files[path]+"\n", word+"\n") {
			return path
		}
	}
	return ""
}

func (w *world) itemsOf(s *state) set[item] {
	items := set[item]{}
	add := func(place string, values set[string]) {
		for value := range values {
			items[item{place, value}] = true
		}
	}
	add(inFiles, s.files.tokens())
	add(inIndex, s.index.tokens())
	for name, tip := range s.refs {
		add(name, w.history(s, tip))
	}
	if s.branch == "" {
		add(onHead, w.history(s, s.head))
	}
	for _, id := range s.stash {
		items[item{inStash, id}] = true
	}
	return items
}

// everything returns each token and commit that a state has anywhere, other than in a reflog.
func (w *world) everything(s *state) set[string] {
	commits, all := set[string]{}, set[string]{}
	tips := slices.Concat(s.stash, slices.Collect(maps.Values(s.refs)), []string{s.head})
	for _, tip := range tips {
		maps.Copy(commits, w.history(s, tip))
	}
	for id := range commits {
		maps.Copy(all, w.treeOf(s, id).tokens())
	}
	maps.Copy(all, commits)
	maps.Copy(all, s.files.tokens())
	maps.Copy(all, s.index.tokens())
	return all
}

// without returns, in order, the items of a that b lacks.
func without(a, b set[item]) (rest []item) {
	for it := range a {
		if !b[it] {
			rest = append(rest, it)
		}
	}
	slices.SortFunc(rest, func(a, b item) int { return cmp.Or(cmp.Compare(a.place, b.place), cmp.Compare(a.value, b.value)) })
	return rest
}

// A side is the user or the run, with all that its own commands have ever added and removed.
type side struct {
	name, dir      string
	now            *state
	added, removed set[item]

	uncommitted set[string] // the tokens that it has taken out of its HEAD, and left in a file
}

func (s *side) addedTo(place string) bool {
	return slices.ContainsFunc(without(s.added, nil), func(it item) bool { return it.place == place && s.added[it] })
}

// did notes that the side has brought itself to a state.
func (s *side) did(next *state) {
	for _, it := range without(next.items, s.now.items) {
		s.added[it] = true
	}
	for _, it := range without(s.now.items, next.items) {
		s.removed[it] = true
	}
	// A line that is moved to another file is both.
	for place, trees := range map[string][2]tree{inFiles: {s.now.files, next.files}, inIndex: {s.now.index, next.index}} {
		for _, path := range differing(trees[0], trees[1]) {
			had, has := tree{path: trees[0][path]}.tokens(), tree{path: trees[1][path]}.tokens()
			for word := range had {
				s.removed[item{place, word}] = s.removed[item{place, word}] || !has[word]
			}
			for word := range has {
				s.added[item{place, word}] = s.added[item{place, word}] || !had[word]
			}
		}
	}
	if s.uncommitted == nil {
		s.uncommitted = set[string]{}
	}
	for word := range s.now.files.tokens() {
		s.uncommitted[word] = s.uncommitted[word] ||
			pathOf(s.now.committed, word) != "" && pathOf(next.committed, word) == "" && pathOf(next.files, word) != ""
	}
	s.now = next
}

// tookBack is did for a rewind or a discard, which speaks only for what the run did itself.
// What a sync had brought and is now gone again is still the user's, unless it was on a ref that the run made.
func (s *side) tookBack(next *state) {
	for _, it := range without(next.items, s.now.items) {
		s.added[it] = s.added[it] || s.removed[it]
	}
	for _, it := range without(s.now.items, next.items) {
		isOwnRef := s.now.refs[it.place] != "" && next.refs[it.place] == "" && s.addedTo(it.place)
		s.removed[it] = s.removed[it] || s.added[it] || isOwnRef
	}
	s.now = next
}

// checkNothingLost fails if a state has lost an item for which there is no excuse.
func (w *world) checkNothingLost(before, after *state, excused func(item) bool) {
	for _, it := range without(before.items, after.items) {
		if !excused(it) {
			w.failf("lost: %s has gone from %s", it.value, it.place)
		}
	}
}

// checkNothingReturns fails if a state has gained a token, a stash entry or a ref that source did not add.
// A token may also come with a commit: one that HEAD has moved to, or one whose file the source has edited further. Or it may come
// because the source has taken it out of a commit and left it in a file, as a soft reset does, or because the run's
// commits took it from the user in a merge, and the run has it in an uncommitted file.
func (w *world) checkNothingReturns(before, after *state, source *side) {
	for _, it := range without(after.items, before.items) {
		isNewRef := before.refs[it.place] == "" && after.refs[it.place] == it.value && !it.isOnLanding() && it.place != after.branch && !source.addedTo(it.place) && !w.run.addedTo(it.place)
		isCommitted := it.isToken() && (after.head != before.head && pathOf(after.committed, it.value) != "" ||
			it.place == inFiles && source.now.uncommitted()[pathOf(source.now.files, it.value)] && pathOf(source.now.committed, it.value) != "")
		isUncommitted := it.place == inFiles && (source.uncommitted[it.value] ||
			w.mergedAway[it] && source == w.run && source.now.uncommitted()[pathOf(source.now.files, it.value)])
		if (it.isToken() || it.place == inStash || isNewRef) && !isCommitted && !isUncommitted && !source.added[it] && !w.run.added[it] {
			w.failf("returned: %s has come to %s, where the %s did not put it", it.value, it.place, source.name)
		}
	}
}

// checkNoNewEdits fails if a path shows as edited that is not among those given. It does when HEAD, the index and the files move apart.
func (w *world) checkNoNewEdits(after *state, edited ...set[string]) {
	for _, path := range sorted(after.uncommitted()) {
		related := func(other string) bool {
			return strings.HasPrefix(path+"/", other+"/") || strings.HasPrefix(other, path+"/")
		}
		if !slices.ContainsFunc(edited, func(paths set[string]) bool { return slices.ContainsFunc(sorted(paths), related) }) {
			w.failf("phantom edit: %s has uncommitted changes, which neither side made\nHEAD  %q\nindex %q\nfile  %q", path, after.committed[path], after.index[path], after.files[path])
		}
	}
}

// checkStatus compares git status with the contents. They differ if the index caches something that is not true.
func (w *world) checkStatus(dir string, s *state) {
	out, err := w.git.read(dir, "status", "--porcelain", "--untracked-files=all", "--no-renames")
	w.must(err)
	listed := set[string]{}
	for line := range strings.Lines(out) {
		if !isTemporary(line) {
			listed[strings.Trim(line[3:], "\"\n")] = true
		}
	}
	for _, path := range sorted(s.uncommitted()) {
		// Git says nothing of an untracked folder where the index has a file. The names that git makes up in a conflict are cut at their space here.
		if !listed[path] && !strings.Contains(path, "~") && !slices.ContainsFunc(sorted(listed), func(file string) bool { return strings.HasPrefix(path, file+"/") }) {
			w.failf("git status misses %s:\n%s", path, out)
		}
	}
}

func (w *world) checkFsck(dir string) {
	_, err := w.git.read(dir, "fsck", "--strict", "--no-dangling")
	w.must(err)
}

func (w *world) checkSame(what string, got, want *state) {
	if found := differences(got, want); len(found) > 0 {
		w.failf("%s:\n%s", what, strings.Join(found, "\n"))
	}
}

// checkUntouched compares every byte of a side's folder with what it last had.
func (w *world) checkUntouched(what string, s *side) {
	if paths := differing(w.readTree(s.dir), s.now.raw); len(paths) > 0 {
		w.failf("%s changed the %s's %v", what, s.name, paths)
	}
}
