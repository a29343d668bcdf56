package resign

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// A Result says what was signed in one repository.
type Result struct {
	Commits, Tags int
	Moved         []string       // the refs, by their full names
	Left          map[string]int // how many commits stay unsigned, by a clause that says why
}

type ref struct{ name, id, kind, peeled string }

// A signer works on one repository.
type signer struct {
	git
	Result
	brought map[string]bool
	email   string            // the user's
	kept    map[string]string // why a commit cannot be replaced
	twins   map[string]string
	moves   map[ref]string
}

// Sign signs what one repository was brought, as far as nothing else builds on it. If it fails, no ref has moved.
func Sign(b apply.Brought) (Result, error) {
	s := &signer{git: git{dir: b.Dir, gitDir: b.GitDir}, brought: map[string]bool{}, kept: map[string]string{}, twins: map[string]string{}, moves: map[ref]string{}}
	s.Left = map[string]int{}
	for _, id := range b.Objects {
		s.brought[id] = true
	}
	identity, err := s.line("", "var", "GIT_COMMITTER_IDENT")
	if err != nil {
		return Result{}, err
	}
	_, s.email, _ = splitIdentity(identity)
	refs, err := s.listRefs(b.Common)
	if err != nil {
		return Result{}, err
	}
	tags, err := s.sortRefs(refs)
	if err != nil {
		return Result{}, err
	} else if err := s.signCommits(refs); err != nil {
		return Result{}, err
	}
	for _, r := range refs {
		if err := s.planMove(r, tags[r]); err != nil {
			return Result{}, fmt.Errorf("%s: %w", r.name, err)
		}
	}
	var transaction string
	for r, to := range s.moves {
		transaction += fmt.Sprintf("option no-deref\nupdate %s %s %s\n", r.name, to, r.id)
		s.Moved = append(s.Moved, r.name)
	}
	slices.Sort(s.Moved)
	if _, err := s.run(transaction, "update-ref", "-m", "cordon sign", "--stdin"); err != nil {
		return Result{}, err
	}
	return s.Result, nil
}

// listRefs returns the branches, tags, remote-tracking refs and each detached HEAD.
func (s *signer) listRefs(common string) (refs []ref, err error) {
	out, err := s.run("", "for-each-ref", "--format=%(refname) %(objectname) %(objecttype) %(*objectname) %(symref)", "refs/heads", "refs/tags", "refs/remotes")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(out) {
		if f := strings.Split(line, " "); len(f) == 5 && f[4] == "\n" {
			refs = append(refs, ref{f[0], f[1], f[2], cmp.Or(f[3], f[1])})
		}
	}
	heads := map[string]string{common: "main-worktree/HEAD"}
	linked, _ := os.ReadDir(common + "/worktrees") // most have none
	for _, entry := range linked {
		heads[common+"/worktrees/"+entry.Name()] = "worktrees/" + entry.Name() + "/HEAD"
	}
	heads[s.gitDir] = "HEAD"
	for dir, name := range heads {
		if slices.ContainsFunc(stage.ProgressMarks, func(mark string) bool { return hostfs.Exists(filepath.Join(dir, mark)) }) {
			return nil, fmt.Errorf("a merge, a rebase or the like is in progress in %s, and must be finished or aborted first", dir)
		}
		if _, err := s.run("", "symbolic-ref", "-q", name); err == nil {
			continue
		}
		if id, err := s.line("", "rev-parse", "--verify", "-q", name); err == nil {
			refs = append(refs, ref{name, id, "commit", id})
		}
	}
	return refs, nil
}

func isRemote(r ref) bool { return strings.HasPrefix(r.name, "refs/remotes/") }

// whyNot says why an object is not for this command to make again, or returns "".
func (s *signer) whyNot(o *gitdata.Signable) string {
	if _, email, _ := splitIdentity(o.Maker()); !strings.EqualFold(email, s.email) {
		return "was made under another address than yours"
	} else if o.Signed {
		return "has a signature already"
	}
	return ""
}

// sortRefs returns the tags to sign, and notes the commits that the other tags and the remotes hold in place.
func (s *signer) sortRefs(refs []ref) (map[ref]*gitdata.Signable, error) {
	tags := map[ref]*gitdata.Signable{}
	for _, r := range refs {
		switch {
		case isRemote(r):
			s.kept[r.peeled] = "already pushed to " + strings.TrimPrefix(r.name, "refs/remotes/")
		case r.kind == "tag":
			if s.brought[r.id] {
				o, err := s.read("tag", r.id)
				if err != nil {
					return nil, err
				} else if s.whyNot(o) == "" && o.Header("type") != "tag" && len(o.Links) == 1 {
					tags[r] = o
					continue
				}
			}
			s.kept[r.peeled] = "under the tag " + strings.TrimPrefix(r.name, "refs/tags/") + ", which is not an unsigned one of the run's"
		}
	}
	return tags, nil
}

// history lists what refs have, back to where the run's commits begin. Each is an id and then its parents, children first.
func (s *signer) history(refs []ref) (commits [][]string, err error) {
	own, err := s.run(strings.Join(slices.Collect(maps.Keys(s.brought)), "\n")+"\n", "rev-list", "--ignore-missing", "--no-walk", "--parents", "--stdin")
	if err != nil {
		return nil, err
	}
	var ends string
	for line := range strings.Lines(own) {
		if ids := strings.Fields(line); s.brought[ids[0]] {
			for _, parent := range slices.DeleteFunc(ids[1:], func(id string) bool { return s.brought[id] }) {
				ends += "^" + parent + "\n"
			}
		}
	}
	for _, r := range refs {
		ends += r.id + "\n"
	}
	out, err := s.run(ends, "rev-list", "--topo-order", "--parents", "--stdin")
	for line := range strings.Lines(out) {
		commits = append(commits, strings.Fields(line))
	}
	return commits, err
}

func (s *signer) signCommits(refs []ref) error {
	commits, err := s.history(refs)
	if err != nil {
		return err
	}
	free := map[string]*gitdata.Signable{}
	for _, ids := range commits {
		id := ids[0]
		why := cmp.Or(s.kept[id], fmt.Sprintf("under the commit %.10s, which the run did not make", id))
		if s.brought[id] {
			o, err := s.read("commit", id)
			if err != nil {
				return err
			} else if s.kept[id] == "" && s.whyNot(o) == "" {
				free[id] = o
				continue
			}
			why = cmp.Or(s.kept[id], fmt.Sprintf("at or under the commit %.10s, which %s", id, s.whyNot(o)))
			if !o.Signed {
				s.Left[why]++
			}
		}
		for _, parent := range ids[1:] {
			s.kept[parent] = cmp.Or(s.kept[parent], why)
		}
	}
	for _, ids := range slices.Backward(commits) {
		o := free[ids[0]]
		if o == nil {
			continue
		}
		twin, err := s.sign(o, s.twinsOf(o.Links))
		if err != nil {
			return fmt.Errorf("commit %.10s: %w", ids[0], err)
		}
		s.twins[ids[0]] = twin
		s.Commits++
	}
	return nil
}

func (s *signer) twinsOf(ids []string) (twins []string) {
	for _, id := range ids {
		twins = append(twins, cmp.Or(s.twins[id], id))
	}
	return twins
}

// planMove signs a ref's tag, if it is given one.
func (s *signer) planMove(r ref, tag *gitdata.Signable) error {
	if tag != nil && s.twins[r.id] == "" {
		twin, err := s.sign(tag, s.twinsOf(tag.Links))
		if err != nil {
			return err
		}
		s.twins[r.id] = twin
		s.Tags++
	}
	if twin := s.twins[r.id]; twin != "" {
		s.moves[r] = twin
	}
	return nil
}
