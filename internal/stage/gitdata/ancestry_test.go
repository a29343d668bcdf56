package gitdata

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// importHistory makes n commits with merges, moves and files that grow, and returns their ids, oldest first.
func (r *repo) importHistory(rng *rand.Rand, n int, date func(i int) int) []string {
	var script strings.Builder
	for i := 1; i <= n; i++ {
		message := fmt.Sprintf("\ncommit %d  \nsecond line\n\nbody\n", i)
		fmt.Fprintf(&script, "reset refs/heads/c%d\ncommit refs/heads/c%d\nmark :%d\ncommitter Ann Lee <ann@example.test> %d +0000\ndata %d\n%s", i, i, i, date(i), len(message), message)
		if i > 1 && rng.IntN(40) > 0 {
			fmt.Fprintf(&script, "from :%d\n", i-1-rng.IntN(min(i-1, 3)))
			if rng.IntN(4) == 0 {
				fmt.Fprintf(&script, "merge :%d\n", 1+rng.IntN(i-1))
			}
		}
		for range 3 {
			path := []string{"a", "a/b", "a.c", "d/e/f", "d/e/g", "d/h", "d/e", "i"}[rng.IntN(8)]
			content := numbers(300 + rng.IntN(200))
			switch rng.IntN(8) {
			case 0:
				fmt.Fprintf(&script, "D %s\n", path)
			case 1:
				fmt.Fprintf(&script, "M 160000 %s %s\n", strings.Repeat("12", int(r.format)), path)
			default:
				fmt.Fprintf(&script, "M %s inline %s\ndata %d\n%s\n", []string{"644", "755", "120000"}[rng.IntN(3)], path, len(content), content)
			}
		}
	}
	r.feed(script.String(), "fast-import", "--quiet")
	names := []string{"rev-parse"}
	for i := range n {
		names = append(names, fmt.Sprint("refs/heads/c", i+1))
	}
	return strings.Fields(r.git(names...))
}

func numbers(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i*i*7919)
	}
	return text.String()
}

func inOrder(i int) int { return 1e9 + i }

func TestAncestryWhateverTheDates(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 1))
	for _, date := range []func(int) int{inOrder, func(int) int { return 1e9 }, func(i int) int { return 1e9 - i }, func(int) int { return rng.IntN(1e9) }} {
		r := newRepo(t, systemGit)
		ids := r.importHistory(rng, 100, date)
		// Git's own --not goes by dates, so the answers come from its list of parents.
		parents := map[string][]string{}
		for line := range strings.Lines(r.git("rev-list", "--all", "--parents")) {
			parents[strings.Fields(line)[0]] = strings.Fields(line)[1:]
		}
		history := map[string]map[string]bool{}
		for _, id := range ids {
			history[id] = map[string]bool{id: true}
			for _, parent := range parents[id] {
				maps.Copy(history[id], history[parent])
			}
		}
		s := r.store()
		for range 300 {
			a, b, c := ids[rng.IntN(100)], ids[rng.IntN(100)], ids[rng.IntN(100)]
			contains, err := s.Contains(a, b)
			must(t, err)
			equal(t, contains, history[a][b])
			commits, err := s.Commits([]string{a}, []string{b, c, strings.Repeat("1", 40)})
			must(t, err)
			var listed []string
			for _, commit := range commits {
				equal(t, commit.Parents, parents[commit.ID])
				equal(t, slices.ContainsFunc(commit.Parents, func(id string) bool { return slices.Contains(listed, id) }), false)
				listed = append(listed, commit.ID)
			}
			equal(t, sorted(listed), slices.DeleteFunc(slices.Sorted(maps.Keys(history[a])), func(id string) bool { return history[b][id] || history[c][id] }))
		}
	}
}

func TestCostFollowsTheNewCommits(t *testing.T) {
	t.Parallel()
	r := newRepo(t, systemGit)
	var script strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&script, "commit refs/heads/main\ncommitter A <a> %d +0000\ndata 0\n", inOrder(i))
	}
	r.feed(script.String(), "fast-import", "--quiet")
	main, tree := r.id("main"), r.id("main^{tree}")
	for _, c := range []struct {
		parent      string
		date, reads int
	}{{"main", 2e9, 200}, {"main~50", 2e9, 200}, {"main~1000", 2e9, 1200}, {"main~2000", 1, 3001}} {
		who := fmt.Sprintf("A <a> %d +0000", c.date)
		tip := r.object("commit", fmt.Sprintf("tree %s\nparent %s\nauthor %s\ncommitter %s\n\nnew\n", tree, r.id(c.parent), who, who))
		s := r.store()
		commits, err := s.Commits([]string{tip}, []string{main})
		must(t, err)
		if len(commits) != 1 || len(s.commits) > c.reads {
			t.Errorf("%+v: listed %d commits and read %d", c, len(commits), len(s.commits))
		}
	}
}

func TestChangesAreThoseThatGitShows(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		rng := rand.New(rand.NewPCG(2, 2))
		ids := r.importHistory(rng, 40, inOrder)
		s := r.store()
		commits, err := s.Commits(ids, nil)
		must(t, err)
		equal(t, len(commits), len(ids))
		for _, c := range commits {
			files, err := s.Introduced(c)
			must(t, err)
			shown := strings.Split(r.git("show", "-c", "--no-renames", "--name-only", "--format=%an <%ae>%n%s", c.ID), "\n")
			equal(t, []string{c.Author, c.Subject}, shown[:2])
			equal(t, slices.Sorted(maps.Keys(files)), sorted(strings.Fields(strings.Join(shown[2:], " "))))

			other, want := ids[rng.IntN(len(ids))], map[string][2]File{}
			for line := range strings.Lines(r.git("diff-tree", "-r", other, c.ID)) {
				fields := strings.Fields(line[1:])
				want[fields[5]] = [2]File{fileOf(fields[0], fields[2]), fileOf(fields[1], fields[3])}
			}
			got, err := s.Changed(other, c.ID)
			must(t, err)
			equal(t, got, want)
		}
	})
}

func fileOf(mode, id string) File {
	number, _ := strconv.ParseUint(mode, 8, 32)
	if number == 0 {
		return File{}
	}
	return File{uint32(number), id}
}

func TestShallowEdgeAndTags(t *testing.T) {
	forEach(t, bothHashes, func(t *testing.T, r *repo) {
		first, edge, tip := r.commit("a"), r.commit("b"), r.commit("c")
		r.git("tag", "-m", "inner", "inner")
		r.git("tag", "-m", "outer", "outer", "inner")
		r.git("tag", "-m", "tree", "tree", "HEAD^{tree}")
		outer, tree := r.id("outer"), r.id("tree")
		r.write(looseName(first), "")
		s := r.store()
		for id, want := range map[string]string{outer: tip, tip: tip, tree: ""} {
			got, err := s.Peel(id)
			must(t, err)
			equal(t, got, want)
		}
		_, err := s.Commits([]string{outer}, nil)
		equal(t, errors.Is(err, ErrCorrupt), true)

		s.SetShallow([]string{edge})
		commits, err := s.Commits([]string{outer, tree}, nil)
		must(t, err)
		equal(t, commits, []Commit{{tip, "Ann Lee <ann@example.test>", "add c", []string{edge}, false}, {edge, "Ann Lee <ann@example.test>", "add b", nil, false}})
		base, err := s.MergeBase(tip, edge)
		must(t, err)
		equal(t, base, edge)
		_, err = s.Closure([]string{outer, tree}, nil, nil)
		must(t, err)
	})
}
