package hold

import (
	"slices"

	"cmp"
	"fmt"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
)

// NameOfCredential names a credential in a sentence.
func NameOfCredential(r standin.Record) string {
	if r.Name == "" {
		return "a credential"
	}
	return "the credential " + r.Name
}

// Restorable lists the stand-ins that become credentials again in a changed file: its own, and those that
// the run has moved to it. A run cannot have a credential copied to just any file, which might be published.
func Restorable(w *stage.Changeset, c *stage.Entry) (own, foreign []standin.Record) {
	all := w.Of.Rec.StandIns
	if len(all) == 0 || c.Role == stage.RoleObject {
		return nil, nil
	}
	own = w.Of.StandInsOf(c.Path)
	candidates := displacedStandIns(w)
	if c.Ignored != "" && standin.IsEnvironment(c.Path) {
		candidates = all
	}
	if len(candidates) == 0 || !c.New.Readable() || !standin.IsSearched(c.Path, c.New.Size) {
		return own, nil
	}
	text := w.TextOf(c.New)
	for _, r := range candidates {
		if stage.HasStandIn(text, r) && !slices.ContainsFunc(own, func(o standin.Record) bool { return o.Text == r.Text }) {
			foreign = append(foreign, r)
		}
	}
	return own, foreign
}

// displacedStandIns lists those that the run has taken out of their files.
func displacedStandIns(w *stage.Changeset) []standin.Record {
	if w.Displaced == nil {
		w.Displaced = []standin.Record{}
		for _, r := range w.Of.Rec.StandIns {
			if c := w.ByPath[r.Path]; c != nil && stage.HasStandIn(w.TextOf(c.Origin), r) && !stage.HasStandIn(w.TextOf(c.New), r) {
				w.Displaced = append(w.Displaced, r)
			}
		}
	}
	return w.Displaced
}

// holdCredentials holds the changes by which a file would lose a credential of the user's, or gain one.
func holdCredentials(w *stage.Changeset) {
	for _, c := range w.Paths {
		own, foreign := Restorable(w, c)
		if c.Held != "" || !c.Differs() || len(own)+len(foreign) == 0 {
			continue
		}
		before, after := w.TextOf(c.Base), w.TextOf(c.New)
		for _, r := range own {
			if stage.HasStandIn(before, r) && !stage.HasStandIn(after, r) {
				c.Held = cmp.Or(c.Held, fmt.Sprintf("it removes %s, which the run saw only as a stand-in", NameOfCredential(r)))
			}
		}
		for _, r := range foreign {
			if !stage.HasStandIn(before, r) {
				c.Held = cmp.Or(c.Held, fmt.Sprintf("it gets %s from %s", NameOfCredential(r), w.Of.Show(r.Path)))
			}
		}
	}
}
