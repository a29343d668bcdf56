package difftest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A tree maps each path to its mode as git spells it, a space, and its content.
type tree map[string]string

// A state is what a folder holds, as the filesystem and real git tell it.
type state struct {
	raw                     tree // every file, git's own too
	files, index, committed tree
	branch, head            string // the branch is "" if HEAD is detached
	refs                    map[string]string
	stash                   []string // the newest first
	objects                 map[string]object
	items                   set[item]
	tracksTemporary         bool // the index has a temporary name, which the trees above leave out
}

type object struct{ kind, data string }

// isTemporary reports whether a path is one that an interrupted apply has left for the next command to remove.
func isTemporary(path string) bool { return strings.Contains(path, ".cordon-") }

func (w *world) readTree(dir string) tree {
	files := tree{}
	w.must(filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		name := path[len(dir)+1:]
		if e.Type() == fs.ModeSymlink {
			target, err := os.Readlink(path)
			files[name] = "120000 " + target
			return err
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		data, err := os.ReadFile(path)
		files[name] = fmt.Sprintf("%o %s", 0o100644|info.Mode()&0o100>>6*0o111, data)
		return err
	}))
	return files
}

// ask runs a git command whose answer depends only on the files with these prefixes, unless it has done so for the same files.
func (w *world) ask(dir string, raw tree, prefixes []string, args ...string) string {
	sum := sha256.New()
	fmt.Fprintln(sum, args)
	for _, path := range sorted(raw) {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, ".git/"+prefix) }) {
			fmt.Fprintln(sum, path, len(raw[path]), raw[path])
		}
	}
	key := [32]byte(sum.Sum(nil))
	answer, known := w.git.answers[key]
	if !known {
		var err error
		answer, err = w.git.read(dir, args...)
		w.must(err)
		w.git.answers[key] = answer
	}
	return answer
}

func (w *world) observe(dir string) *state {
	s := &state{raw: w.readTree(dir), files: tree{}, index: tree{}, refs: map[string]string{}}
	for path, content := range s.raw {
		if !strings.HasPrefix(path, ".git/") && !isTemporary(path) {
			s.files[path] = content
		}
	}
	s.objects = parseObjects(w.ask(dir, s.raw, []string{"objects/"}, "cat-file", "--batch-all-objects", "--batch"))
	w.observeRefs(dir, s)
	for line := range strings.Lines(w.ask(dir, s.raw, []string{"index", "sharedindex"}, "ls-files", "--stage")) {
		entry := strings.Fields(line) // mode, id, stage and path
		if path := entry[3]; !isTemporary(path) {
			s.index[strings.TrimSuffix(path+":"+entry[2], ":0")] = entry[0] + " " + w.object(s, entry[1]).data
		} else {
			s.tracksTemporary = true
		}
	}
	s.committed = w.treeOf(s, s.head)
	s.items = w.itemsOf(s)
	return s
}

func (w *world) observeRefs(dir string, s *state) {
	refFiles := []string{"HEAD", "refs/", "packed-refs", "reftable/", "logs/refs/stash"}
	for line := range strings.Lines(w.ask(dir, s.raw, refFiles, "for-each-ref", "--format=%(refname) %(objectname) %(HEAD)")) {
		ref := strings.Fields(line)
		s.refs[ref[0]] = ref[1]
		if len(ref) == 3 {
			s.branch, s.head = ref[0], ref[1]
		}
	}
	if s.branch == "" {
		s.head = strings.TrimSpace(w.ask(dir, s.raw, refFiles, "rev-parse", "--verify", "HEAD"))
	}
	if s.refs["refs/stash"] != "" {
		s.stash = strings.Fields(w.ask(dir, s.raw, refFiles, "rev-list", "--walk-reflogs", "refs/stash"))
		switch {
		case len(s.stash) > 0 && s.stash[0] == s.refs["refs/stash"]:
		case slices.ContainsFunc(sorted(s.raw), isTemporary): // an apply was killed between the ref and its log
			s.stash = append(s.stash, s.refs["refs/stash"])
		default:
			w.failf("refs/stash is %s, but its log has %v", s.refs["refs/stash"], s.stash)
		}
		delete(s.refs, "refs/stash")
	}
}

// parseObjects reads the output of git cat-file --batch.
func parseObjects(batch string) map[string]object {
	objects := map[string]object{}
	for batch != "" {
		line, rest, _ := strings.Cut(batch, "\n")
		header := strings.Fields(line)
		size, _ := strconv.Atoi(header[2])
		objects[header[0]], batch = object{header[1], rest[:size]}, rest[size+1:]
	}
	return objects
}

func (w *world) object(s *state, id string) object {
	found, ok := s.objects[id]
	if !ok {
		w.failf("the object %s is needed, and missing", id)
	}
	return found
}

// headers returns the values of one header of a commit or a tag.
func (o object) headers(name string) (values []string) {
	top, _, _ := strings.Cut(o.data, "\n\n")
	for line := range strings.SplitSeq(top, "\n") {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			values = append(values, value)
		}
	}
	return values
}

// history returns a commit or a tag, and all the commits that it contains.
func (w *world) history(s *state, tip string) set[string] {
	seen := set[string]{}
	for queue := []string{tip}; len(queue) > 0; queue = queue[1:] {
		if id := queue[0]; !seen[id] {
			seen[id] = true
			queue = slices.Concat(queue, w.object(s, id).headers("parent"), w.object(s, id).headers("object"))
		}
	}
	return seen
}

func (w *world) treeOf(s *state, commit string) tree {
	files := tree{}
	var walk func(id, prefix string)
	walk = func(id, prefix string) {
		for rest := w.object(s, id).data; rest != ""; {
			entry, tail, _ := strings.Cut(rest, "\x00")
			mode, name, _ := strings.Cut(entry, " ")
			child := hex.EncodeToString([]byte(tail[:len(id)/2]))
			rest = tail[len(id)/2:]
			if mode == "40000" {
				walk(child, prefix+name+"/")
			} else if !isTemporary(prefix + name) {
				files[prefix+name] = mode + " " + w.object(s, child).data
			}
		}
	}
	for _, top := range w.object(s, commit).headers("tree") {
		walk(top, "")
	}
	return files
}

// uncommitted returns the paths that git status should list.
func (s *state) uncommitted() set[string] {
	paths := set[string]{}
	for _, path := range slices.Concat(differing(s.committed, s.index), differing(s.index, s.files)) {
		path, _, _ = strings.Cut(path, ":")
		paths[path] = true
	}
	return paths
}

// progress lists the marks of a merge or a rebase that is under way.
func (s *state) progress() (marks []string) {
	for _, name := range []string{"MERGE_HEAD", "rebase-merge/head-name"} {
		if s.raw[".git/"+name] != "" {
			marks = append(marks, name)
		}
	}
	return marks
}

func (s *state) isRebasing() bool { return slices.Contains(s.progress(), "rebase-merge/head-name") }

// differences says how two states differ in what they mean.
func differences(got, want *state) (found []string) {
	compare := func(what string, got, want map[string]string) {
		for _, key := range differing(got, want) {
			found = append(found, fmt.Sprintf("%s %s is %q, not %q", what, key, got[key], want[key]))
		}
	}
	rest := func(s *state) map[string]string {
		return map[string]string{"branch": s.branch, "HEAD": s.head, "stash": fmt.Sprint(s.stash), "progress": fmt.Sprint(s.progress())}
	}
	compare("the file", got.files, want.files)
	compare("the index entry", got.index, want.index)
	compare("the ref", got.refs, want.refs)
	compare("the", rest(got), rest(want))
	return found
}

func differing(a, b map[string]string) []string {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return slices.DeleteFunc(sorted(both), func(key string) bool { return a[key] == b[key] })
}

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
