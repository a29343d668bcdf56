package runcmd

import (
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

func unheld(changes []stage.Change) []stage.Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c stage.Change) bool { return c.Held })
}

// renamed is how a person is shown a deletion and an addition that belong together.
const renamed stage.Kind = "renamed"

// joinRenames makes one change of the two halves of each rename.
func joinRenames(d diff.Notes, changes []stage.Change) (joined []stage.Change) {
	joined = make([]stage.Change, 0, len(changes)-min(len(changes), len(d.RenamedTo)))
	for _, c := range changes {
		if from := d.RenamedFrom[c.Path]; from != "" {
			c.Kind, c.Path = renamed, from+" -> "+c.Path
		} else if d.RenamedTo[c.Path] != "" {
			continue
		}
		joined = append(joined, c)
	}
	return joined
}

// tallyIn counts a rename once, and ignored changes apart.
func tallyIn(d diff.Notes, changes []stage.Change) string {
	plain, ignored := splitIgnored(d, changes)
	plain = joinRenames(d, plain)
	text := invoke.Count(len(plain), "change") + " (" + countKinds(plain) + ")"
	switch {
	case len(changes) == 0:
		return "no changes to files"
	case len(ignored) == 0:
		return text
	case len(plain) == 0:
		return invoke.Count(len(ignored), "ignored change")
	}
	return text + " and " + invoke.Count(len(ignored), "ignored change")
}

func countKinds(changes []stage.Change) string {
	counts := map[stage.Kind]int{}
	for _, change := range changes {
		counts[change.Kind]++
	}
	var parts []string
	for _, kind := range []stage.Kind{stage.Added, stage.Modified, stage.Deleted, renamed} {
		if counts[kind] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[kind], kind))
		}
	}
	return strings.Join(parts, ", ")
}

func printChanges(out io.Writer, changes []stage.Change, most int) {
	for i, change := range changes {
		if i == most {
			fmt.Fprintf(out, "  and %d more\n", len(changes)-most)
			return
		}
		name := invoke.Escape(change.Path)
		if change.Dir {
			name += "/"
		}
		fmt.Fprintf(out, "  %-8s  %s%s\n", change.Kind, name, noteOn(change))
	}
}

func noteOn(change stage.Change) string {
	if change.Applied {
		return "  (applied)"
	} else if change.Held {
		return "  (held: " + invoke.Escape(change.Reason) + ")"
	}
	return ""
}

// warn says what needs a person's eye before an apply.
func warn(id string, review changes.Review, most int) {
	if slices.ContainsFunc(review.Changes, func(c stage.Change) bool { return c.Held }) {
		warnHeldIn(id, review.Notes, slices.DeleteFunc(diff.Listed(review.Changes), func(c stage.Change) bool { return !c.Held || c.Secret || c.Applied }), most)
	}
	warnSecrets(review.Changes, most)
	warnGit(review)
	for i, skip := range review.Skipped {
		if i == most {
			invoke.Say("and %d more cannot be applied", len(review.Skipped)-most)
			break
		}
		invoke.Say("%s cannot be applied: %s", skip.Path, skip.Why)
	}
}

// warnSecrets names each change that a secret bars, and a repository only once.
func warnSecrets(changes []stage.Change, most int) {
	var lines []string
	said := map[string]bool{}
	for _, c := range changes {
		if !c.Secret || c.Applied {
			continue
		}
		line := c.Path + " is never applied, and is in no diff: " + c.Reason
		if c.Git && c.Repo != "" {
			line = "the git data in " + c.Repo + " is kept back, commits and index included: " + c.Reason
		}
		if !said[line] {
			lines, said[line] = append(lines, line), true
		}
	}
	invoke.SayEach(lines[:min(len(lines), most)])
	if len(lines) > most {
		invoke.Say("and %d more are kept back for a secret", len(lines)-most)
	}
	if len(lines) > 0 {
		invoke.Say("take the secret out with: cordon run --continue RUN")
	}
}

// warnHeldIn names the held changes, and sums up by folder the ignored ones that are too many for that.
func warnHeldIn(id string, d diff.Notes, held []stage.Change, most int) {
	if len(held) == 0 {
		return
	}
	invoke.Say("%s held, and applied only with --include-held:", invoke.Count(len(held), "change"))
	plain, ignored := splitIgnored(d, held)
	printChanges(os.Stderr, joinRenames(d, plain), most)
	var named, rest []stage.Change
	seen := map[string]int{}
	for _, c := range ignored {
		seen[d.Ignored[c.Path]]++
		if seen[d.Ignored[c.Path]] <= namedInFolder {
			named = append(named, c)
		} else {
			rest = append(rest, c)
		}
	}
	printChanges(os.Stderr, named, most)
	printIgnored(os.Stderr, d, rest, most)
	invoke.Say("read what is held with: cordon diff %s --held", id)
}

// warnGit names the held files that travel in git's own data.
func warnGit(review changes.Review) {
	sayRemarks(review.Notes)
	for _, index := range review.Indexes {
		if len(index.Held) > 0 {
			invoke.Say("the index in %s stages held files, which a checkout would write: %s", index.Repo, invoke.Names(index.Held))
		}

	}
	for _, ref := range review.Refs {
		if len(ref.Held) > 0 {
			invoke.Say("the new commits on %s change held files, so they do not reach your branches without --include-held: %s", ref.Name, invoke.Names(ref.Held))
		}
		if ref.Incomplete != "" {
			invoke.Say("the commits on %s could not all be searched for held files: %s", ref.Name, ref.Incomplete)
		}
	}
}

func describeRef(ref stage.RefUpdate) string {
	if ref.Waits != "" {
		return "git: " + diff.Summary(ref) + " (held)"
	}
	return "git: " + diff.Summary(ref)
}

// sayRefs names every ref that loses commits, and the first few of the others.
func sayRefs(refs []stage.RefUpdate) {
	others := 0
	for _, ref := range refs {
		if ref.Lost == 0 && ref.New != "" {
			others++
		}
		if ref.Lost > 0 || ref.New == "" || others <= summaryLines {
			invoke.Say("%s", describeRef(ref))
		}
	}
	if others > summaryLines {
		invoke.Say("git: and %s more", invoke.Count(others-summaryLines, "ref"))
	}
}

func sayRemarks(notes diff.Notes) {
	for _, remark := range notes.Remarks {
		invoke.Say("git: %s", remark)
	}
}

func sayPackages(notes diff.Notes) {
	if len(notes.Packages) > 0 {
		invoke.Say("installed packages that are replaced or removed: %s", strings.Join(notes.Packages, ", "))
	}
}

func pathToJSON(path string) invoke.PathJSON {
	if utf8.ValidString(path) {
		return invoke.PathJSON{Path: path}
	}
	return invoke.PathJSON{Path: path, Base64: base64.StdEncoding.EncodeToString([]byte(path))}
}

func pathsToJSON(paths []string) []invoke.PathJSON {
	list := []invoke.PathJSON{}
	for _, path := range paths {
		list = append(list, pathToJSON(path))
	}
	return list
}

type changeJSON struct {
	invoke.PathJSON
	Change  stage.Kind `json:"change"`
	Held    bool       `json:"held"`
	Reason  string     `json:"reason,omitempty"`
	Secret  bool       `json:"secret,omitempty"`
	Applied bool       `json:"applied"`
	Folder  bool       `json:"folder,omitempty"`
	Ignored bool       `json:"ignored,omitempty"`

	RenamedFrom       string `json:"renamed_from,omitempty"`
	RenamedFromBase64 string `json:"renamed_from_base64,omitempty"`
	RenamedTo         string `json:"renamed_to,omitempty"`
	RenamedToBase64   string `json:"renamed_to_base64,omitempty"`
}

func changesToJSON(changes []stage.Change) []changeJSON { return diffToJSON(diff.Notes{}, changes) }

func diffToJSON(d diff.Notes, changes []stage.Change) []changeJSON {
	list := []changeJSON{}
	for _, c := range diff.Listed(changes) {
		from, to := pathToJSON(d.RenamedFrom[c.Path]), pathToJSON(d.RenamedTo[c.Path])
		list = append(list, changeJSON{pathToJSON(c.Path), c.Kind, c.Held, c.Reason, c.Secret, c.Applied, c.Dir,
			d.Ignored[c.Path] != "", from.Path, from.Base64, to.Path, to.Base64})
	}
	return list
}

type reasonJSON struct {
	invoke.PathJSON
	Reason string `json:"reason"`
}

type refJSON struct {
	Repository string       `json:"repository"`
	Name       string       `json:"name"`
	Old        string       `json:"old,omitempty"`
	New        string       `json:"new,omitempty"`
	Held       []string     `json:"held,omitempty"`
	Incomplete string       `json:"incomplete,omitempty"`
	Waits      string       `json:"held_because,omitempty"`
	Commits    []commitJSON `json:"commits,omitempty"`
	Dropped    []commitJSON `json:"dropped,omitempty"`
}

type commitJSON struct {
	ID      string `json:"id"`
	Author  string `json:"author"`
	Subject string `json:"subject"`
}

func commitsToJSON(commits []stage.Commit) (list []commitJSON) {
	for _, c := range commits {
		list = append(list, commitJSON(c))
	}
	return list
}

type indexJSON struct {
	Repository string   `json:"repository"`
	Held       []string `json:"held,omitempty"`
}

type reviewJSON struct {
	Changes  []changeJSON      `json:"changes"`
	Refs     []refJSON         `json:"refs"`
	Indexes  []indexJSON       `json:"indexes"`
	Skipped  []reasonJSON      `json:"skipped"`
	Packages []string          `json:"packages,omitempty"`
	Stats    []invoke.StatJSON `json:"stats,omitempty"`
}

func reviewToJSON(review changes.Review) reviewJSON {
	out := reviewJSON{Changes: diffToJSON(review.Notes, review.Changes), Refs: []refJSON{}, Indexes: []indexJSON{}, Skipped: []reasonJSON{}, Packages: review.Packages}
	for _, ref := range review.Refs {
		out.Refs = append(out.Refs, refJSON{ref.Repo, ref.Name, ref.Old, ref.New, ref.Held, ref.Incomplete, ref.Waits, commitsToJSON(ref.Commits), commitsToJSON(ref.Dropped)})
	}
	for _, index := range review.Indexes {
		out.Indexes = append(out.Indexes, indexJSON{index.Repo, index.Held})
	}
	for _, s := range review.Stats {
		out.Stats = append(out.Stats, invoke.StatJSON{PathJSON: pathToJSON(s.Path), Added: s.Added, Removed: s.Removed, Binary: s.Binary, OldSize: s.OldSize, NewSize: s.NewSize})
	}
	for _, skip := range review.Skipped {
		out.Skipped = append(out.Skipped, reasonJSON{pathToJSON(skip.Path), skip.Why})
	}
	return out
}
