package difftest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// A world is one workspace, one run in it, and what the checks must remember about them.
type world struct {
	t      *testing.T
	git    *git
	rand   *rand.Rand
	home   string
	script []string // what has been done
	clock  int
	tokens int

	user, run *side
	stageDir  string
	stages    int
	live      *stage.Stage // nil between runs

	checkpoints map[string]*state // by number
	edited      set[string]       // the paths that a snapshot had uncommitted, or the run when it was applied
	delivered   set[item]         // the run's items that an apply has brought to the host
	waived      set[string]       // the tokens and commits that the user has thrown away
	mergedAway  set[item]         // what merging the run's commits has taken from the user
	appliedAway set[item]         // what applies have taken from the user
	mirrors     bool              // the host should equal the run after a whole apply, as the user has done nothing
	unapplied   *state            // the host before the first apply that can be undone; nil if there is none
	exactUndo   bool              // nothing but applies has changed the host since then
}

func newWorld(t *testing.T, f flavor, seed int) *world {
	w := &world{
		t: t, git: gitFor(t, f), rand: rand.New(rand.NewPCG(uint64(seed), 0)),
		edited: set[string]{}, delivered: set[item]{}, waived: set[string]{}, mergedAway: set[item]{}, appliedAway: set[item]{},
	}
	top, err := os.MkdirTemp(scratch, "world")
	w.must(err)
	t.Cleanup(func() { w.cleanUp(top) })
	w.home = filepath.Join(top, "state")
	w.user = &side{name: "user", dir: filepath.Join(top, "workspace"), added: set[item]{}, removed: set[item]{}}
	w.run = &side{name: "run", added: set[item]{}, removed: set[item]{}}
	w.must(os.CopyFS(w.user.dir, os.DirFS(w.git.template)))
	w.user.now = w.observe(w.user.dir)
	w.logf("# %s", f.name)
	return w
}

func (w *world) cleanUp(top string) {
	if w.live != nil {
		w.live.Close()
	}
	if w.t.Failed() || *show {
		w.t.Log("the sequence:\n" + strings.Join(w.script, "\n"))
	}
	if len(w.git.answers) > 1000 {
		clear(w.git.answers)
	}
	if !*keep {
		_ = fstree.RemoveTree(top)
	}
}

func (w *world) logf(format string, args ...any) {
	w.script = append(w.script, fmt.Sprintf(format, args...))
}

func (w *world) failf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf(format, args...)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) chance(percent int) bool { return w.rand.IntN(100) < percent }

// act runs a script as one side, whether or not its commands succeed.
func (w *world) act(who *side, script string) {
	w.clock++
	for line := range strings.SplitSeq(script, "\n") {
		w.logf("(cd $%s; %s)", who.name, line)
	}
	out, _ := w.git.shell(who.dir, w.clock, script)
	if *show && out != "" {
		w.logf("#\t%s", strings.ReplaceAll(strings.TrimSpace(out), "\n", "\n#\t"))
	}
	who.did(w.observe(who.dir))
}

func (w *world) userDoes(script string) {
	before := w.user.now
	w.act(w.user, script)
	if len(differences(w.user.now, before)) == 0 {
		return
	}
	w.mirrors, w.exactUndo = false, false
	for _, it := range without(before.items, w.user.now.items) {
		if it.isToken() {
			w.waived[it.value] = true
		}
	}
	left := w.everything(w.user.now)
	for value := range w.everything(before) {
		if !left[value] && token.MatchString(value) {
			w.waived[value] = true
		}
	}
	for _, gone := range without(before.items, w.user.now.items) {
		for it := range w.delivered {
			if it.value == gone.value || gone.place == inStash && !left[it.value] {
				w.waived[it.value] = true
			}
		}
	}
}

// runDoes continues the run first if it has ended.
func (w *world) runDoes(script string) {
	if w.live == nil {
		w.resume()
	}
	w.act(w.run, script)
}

// noteGone adds to a set what the user had before and has no longer.
func (w *world) noteGone(gone set[item], before *state) {
	for _, it := range without(before.items, w.user.now.items) {
		gone[it] = true
	}
}

func (w *world) noteEdits(s *state) { maps.Copy(w.edited, s.uncommitted()) }
