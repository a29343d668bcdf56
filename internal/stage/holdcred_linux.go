package stage

import (
	"slices"

	"cmp"
	"fmt"

	"github.com/cordon-run/cordon/internal/secrets/standin"
)

func nameOfCredential(r standin.Record) string {
	if r.Name == "" {
		return "a credential"
	}
	return "the credential " + r.Name
}

// restorable lists the stand-ins that become credentials again in a changed file: its own, and those that
// the run has moved to it. A run cannot have a credential copied to just any file, which might be published.
func (w *work) restorable(c *change) (own, foreign []standin.Record) {
	all := w.stage.state.StandIns
	if len(all) == 0 || c.role == roleObject {
		return nil, nil
	}
	own = w.stage.standInsOf(c.path)
	candidates := w.displacedStandIns()
	if c.ignored != "" && standin.IsEnvironment(c.path) {
		candidates = all
	}
	if len(candidates) == 0 || !c.new.Readable() || !standin.IsSearched(c.path, c.new.Size) {
		return own, nil
	}
	text := w.textOf(c.new)
	for _, r := range candidates {
		if has(text, r) && !slices.ContainsFunc(own, func(o standin.Record) bool { return o.Text == r.Text }) {
			foreign = append(foreign, r)
		}
	}
	return own, foreign
}

// displacedStandIns lists those that the run has taken out of their files.
func (w *work) displacedStandIns() []standin.Record {
	if w.displaced == nil {
		w.displaced = []standin.Record{}
		for _, r := range w.stage.state.StandIns {
			if c := w.byPath[r.Path]; c != nil && has(w.textOf(c.origin), r) && !has(w.textOf(c.new), r) {
				w.displaced = append(w.displaced, r)
			}
		}
	}
	return w.displaced
}

// holdCredentials holds the changes by which a file would lose a credential of the user's, or gain one.
func (w *work) holdCredentials() {
	for _, c := range w.changes {
		own, foreign := w.restorable(c)
		if c.held != "" || !c.differs() || len(own)+len(foreign) == 0 {
			continue
		}
		before, after := w.textOf(c.base), w.textOf(c.new)
		for _, r := range own {
			if has(before, r) && !has(after, r) {
				c.held = cmp.Or(c.held, fmt.Sprintf("it removes %s, which the run saw only as a stand-in", nameOfCredential(r)))
			}
		}
		for _, r := range foreign {
			if !has(before, r) {
				c.held = cmp.Or(c.held, fmt.Sprintf("it gets %s from %s", nameOfCredential(r), w.stage.show(r.Path)))
			}
		}
	}
}
