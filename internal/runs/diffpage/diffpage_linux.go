package diffpage

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// stagedHere refuses a run whose stage is in another state folder, as it may be with a shared store.
func stagedHere(s *statedir.Dir, r store.Run) error {
	if r.Stage == "" {
		return nil
	} else if err := s.RequireOwn(r.ID); err != nil {
		return err
	} else if _, err := os.Stat(s.StageDir(r.Stage)); errors.Is(err, os.ErrNotExist) {
		return &statedir.StateError{Msg: "the changes of run " + r.ID + " are not on this host: only the host that ran it has them", Hint: "there, run: cordon diff " + r.ID}
	}
	return nil
}

// Build lists a run's changes with their patches. A live run is frozen meanwhile.
func Build(s *statedir.Dir, r store.Run) (sheet Page, err error) {
	if err := stagedHere(s, r); err != nil {
		return sheet, err
	}
	review, patch, err := changes.Patch(s, r.ID, diff.DiffOptions{Readable: true})
	if err != nil {
		return sheet, err
	}
	defer patch.Close()
	if sheet, err = outline(s, r, review); err != nil {
		return sheet, err
	}
	sheet.Digest = review.Digest()
	reader := patchReader{room: maxSheetBytes, files: map[string]*FileChange{}}
	for i := range sheet.Files {
		reader.files[sheet.Files[i].Path] = &sheet.Files[i]
	}
	if sheet.Held > 0 { // first, and because the usual patch lacks those in git directories and ignored folders
		again, held, err := changes.Patch(s, r.ID, diff.DiffOptions{Readable: true, Held: true})
		if err != nil {
			return sheet, err
		}
		defer held.Close()
		if again.Version != review.Version {
			sheet.Digest = ""
		}
		if err := reader.read(held); err != nil {
			return sheet, err
		}
	}
	reader.commits = &FileChange{Path: "commits", Kind: "git"}
	err = reader.read(patch)
	if len(reader.commits.Lines) > 0 || reader.commits.Cut {
		sheet.Files = append(sheet.Files, *reader.commits)
	}
	return sheet, err
}

// outline is a sheet without patches.
func outline(s *statedir.Dir, r store.Run, review changes.Review) (sheet Page, err error) {
	unmerged, err := unmerged(s, r.ID, review)
	if err != nil {
		return sheet, err
	}
	sheet = listFiles(review, unmerged)
	terms, err := changes.TermsOf(r)
	if err != nil {
		return sheet, err
	}
	sheet.Destination = string(terms.Destination)
	// Without its stage, there is no telling whether the user has merged.
	if r.Stage == "" || len(unmerged) > 0 || slices.ContainsFunc(review.Refs, func(ref stage.RefUpdate) bool { return ref.Landed }) {
		sheet.Merges, err = merges(s, r.ID)
	}
	return sheet, err
}

func listFiles(review changes.Review, unmerged map[string]bool) (sheet Page) {
	for _, c := range diff.Listed(review.Changes) {
		if review.RenamedTo[c.Path] != "" && !c.Held {
			continue
		}
		f := FileChange{Path: c.Path, From: review.RenamedFrom[c.Path], Kind: string(c.Kind), Reason: c.Reason,
			Held: c.Held, Secret: c.Secret, Applied: c.Applied, OnBranch: unmerged[c.Path], Ignored: review.Ignored[c.Path] != ""}
		if f.From != "" {
			f.Kind = "renamed"
		}
		sheet.count(f)
		sheet.Files = append(sheet.Files, f)
	}
	order := func(f FileChange) int { return slices.Index([]bool{f.Held, !f.Ignored, true}, true) }
	slices.SortStableFunc(sheet.Files, func(a, b FileChange) int { return order(a) - order(b) })
	sheet.More = max(0, len(sheet.Files)-maxSheetFiles)
	sheet.Files, sheet.Notes = sheet.Files[:len(sheet.Files)-sheet.More], gitNotes(review)
	return sheet
}

func gitNotes(review changes.Review) (notes []string) {
	const most = 50
	warn := func(what string, held []string, incomplete string) {
		if len(held) > 0 {
			notes = append(notes, fmt.Sprintf("Held files are in %s, and a checkout would write them: %.400s", what, strings.Join(held, ", ")))
		}
		if incomplete != "" {
			notes = append(notes, fmt.Sprintf("Not all of %s could be searched for held files: %s", what, incomplete))
		}
	}
	for _, index := range review.Indexes {
		warn("the index in "+index.Repo, index.Held, "")
	}
	for _, ref := range review.Refs {
		notes = append(notes, diff.Summary(ref))
		warn("the commits on "+ref.Name, ref.Held, ref.Incomplete)
	}
	for _, name := range review.Packages {
		notes = append(notes, "The installed package "+name+" is replaced or removed")
	}
	for _, skip := range review.Skipped {
		notes = append(notes, skip.Path+" cannot be applied: "+skip.Why)
	}
	if len(notes) > most {
		notes = append(notes[:most], fmt.Sprintf("and %d more; see cordon show", len(notes)-most))
	}
	return notes
}

// A patchReader deals a patch's lines out to its files. No content can pass
// for a header, as each line of content begins with a sign or a space.
type patchReader struct {
	files   map[string]*FileChange // those that an earlier patch has not filled
	commits *FileChange            // gets the comments that lead a patch
	room    int
}

func (p *patchReader) read(patch io.Reader) error {
	var filled []string
	var f *FileChange
	for in := bufio.NewReaderSize(patch, 64<<10); ; {
		line, err := readLine(in)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if names, ok := strings.CutPrefix(line, "diff --git "); ok {
			f = p.find(names)
			if f != nil {
				filled = append(filled, f.Path)
			}
		} else if comment, ok := strings.CutPrefix(line, "# "); ok && p.commits != nil {
			p.add(p.commits, comment)
		} else if f != nil {
			p.add(f, line)
		}
	}
	for _, path := range filled {
		delete(p.files, path)
	}
	return nil
}

// readLine drops what does not fit the reader's buffer.
func readLine(in *bufio.Reader) (string, error) {
	start, err := in.ReadSlice('\n')
	line := strings.TrimSuffix(string(start), "\n")
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = in.ReadSlice('\n')
	}
	return line, err
}

// find takes "a/FROM b/TO", where either may be quoted and may itself hold " b/".
func (p *patchReader) find(names string) *FileChange {
	unquote := func(name string) string {
		if plain, err := strconv.Unquote(name); err == nil {
			return plain
		}
		return name
	}
	for at := range len(names) {
		if names[at] != ' ' {
			continue
		}
		to, ok := strings.CutPrefix(unquote(names[at+1:]), "b/")
		if f := p.files[to]; ok && f != nil && slices.Contains([]string{"a/" + to, "a/" + f.From}, unquote(names[:at])) {
			return f
		}
	}
	return nil
}

func (p *patchReader) add(f *FileChange, line string) {
	inHunk := slices.ContainsFunc(f.Lines, func(line string) bool { return strings.HasPrefix(line, "@@") })
	if strings.HasPrefix(line, "index ") || !inHunk && (strings.HasPrefix(line, "--- ") || strings.HasPrefix(line, "+++ ")) {
		return
	}
	if len(line) > maxLineBytes {
		line, f.Cut = line[:maxLineBytes]+"...", true
	}
	const overhead = 40 // so that empty lines count
	if len(f.Lines) == maxFileLines || p.room <= 0 {
		f.Cut = true
		return
	}
	f.Lines, p.room = append(f.Lines, line), p.room-len(line)-overhead
}

// StageVersion returns a value that changes with a run's staged changes, or "" if they cannot be read here.
// It is cheap and takes no lock, so a page can ask for it often.
func StageVersion(s *statedir.Dir, r store.Run) string {
	if r.Stage == "" {
		return ""
	}
	version, _ := stage.PeekVersion(s.StageDir(r.Stage)) // Sheet says what is wrong
	return version
}

// requireShown refuses a stage whose changes are not those of the Sheet with this digest. The caller holds its lock.
func requireShown(staged *stage.Stage, digest string) error {
	review, err := diff.Write(staged, diff.DiffOptions{}, nil)
	if err == nil && review.Digest() != digest {
		return &statedir.StateError{Msg: "the run's changes are no longer those that the page showed, so nothing was changed", Hint: "load the page again, and read them"}
	}
	return err
}

// ApplyAs applies all of an ended run in another's name, or the held files that an apply has left.
// shown is the Digest of the Sheet that the person read.
func ApplyAs(s *statedir.Dir, r store.Run, by, shown string, includeHeld bool) error {
	if state := r.ShownState(); state != store.Staged && (state != store.Applied || !includeHeld) {
		return &statedir.StateError{Msg: "run " + r.ID + " is " + string(state) + ", and has no changes that wait"}
	} else if err := cmp.Or(stagedHere(s, r), changes.CheckWorkspace(r)); err != nil {
		return err
	}
	_, err := promote.ApplyAs(s, r.ID, by, apply.Selection{IncludeHeld: includeHeld}, nil, func(staged *stage.Stage) error { return requireShown(staged, shown) })
	if stopped, ok := errors.AsType[*apply.ConflictError](err); ok {
		return &statedir.StateError{Msg: promote.JudgeConflicts(stopped.Conflicts).Reason + "; nothing was changed", Hint: "to choose paths or to force it, use: cordon apply " + r.ID}
	}
	return err
}

// DiscardHere discards an ended run's changes in another's name, if this host has them.
// shown is the Digest of the Sheet that the person read.
func DiscardHere(s *statedir.Dir, r store.Run, by, shown string) error {
	err := stagedHere(s, r)
	if err == nil {
		err = changes.DiscardEnded(s, r.ID, by, func(staged *stage.Stage) error { return requireShown(staged, shown) })
	}
	if errors.Is(err, changes.ErrNoChanges) {
		return &statedir.StateError{Msg: err.Error()}
	}
	return err
}

// merges returns those of a run's applies that were carried out and not undone, the latest for each branch.
func merges(s *statedir.Dir, id string) (all []promote.Merge, err error) {
	moves, err := changes.Moves(s, id)
	if err != nil {
		return nil, err
	}
	var applied []string // attachments
	for _, m := range moves {
		if m.Outcome == changes.OutcomeUndone {
			applied = nil
		} else if m.Outcome == changes.OutcomeApplied && m.Merges != "" {
			applied = append(applied, m.Merges)
		}
	}
	for _, digest := range applied {
		var merges []promote.Merge
		data, err := s.Store.Attachment(digest)
		if err == nil {
			err = json.Unmarshal(data, &merges)
		}
		if err != nil {
			return nil, fmt.Errorf("read the merge commands of run %s: %w", id, err)
		}
		for _, m := range merges {
			all = append(slices.DeleteFunc(all, func(old promote.Merge) bool { return old.Repo == m.Repo && old.Branch == m.Branch }), m)
		}
	}
	return all, nil
}

// unmerged returns the applied files that are only on a branch.
func unmerged(s *statedir.Dir, id string, review changes.Review) (map[string]bool, error) {
	if !slices.ContainsFunc(review.Changes, func(c stage.Change) bool { return c.Applied }) {
		return nil, nil
	}
	staged, _, err := changes.OpenStage(s, id, changes.OpenCaptured)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	return diff.Unmerged(staged)
}
