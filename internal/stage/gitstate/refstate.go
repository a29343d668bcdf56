package gitstate

import (
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// A refBackend is one of git's two ways to store refs.
type refBackend interface {
	// reflog returns a ref's entries, oldest first, and whether all could be parsed.
	reflog(name string) (entries []logEntry, sound bool, err error)
	// holds reports whether name is a ref that the backend lists.
	holds(name string) bool
	// write adds the files that carry out an update to edit.
	write(edit *Edit, update refUpdate) error
}

type refState struct {
	backend   refBackend
	values    map[string]string // refs/stash too
	malformed []string
}

type refUpdate struct {
	values map[string]string   // "" deletes a ref and its reflog
	logs   map[string]logEntry // to append
	stash  []logEntry          // replaces the reflog of refs/stash, if that is in values
}

func readRefState(d Dir, f gitdata.Format) (*refState, error) {
	list, isReftable, err := readIfPresent(d, tablesList)
	if err != nil {
		return nil, err
	}
	if isReftable {
		return readReftables(d, f, list)
	}
	return readRefFiles(d, f)
}

// set records a ref as it was read. Like git, it lets a broken ref hide an earlier value.
func (r *refState) set(f gitdata.Format, name, value string) {
	if r.backend.holds(name) && isRefValue(f, name, value) {
		r.values[name] = value
		return
	}
	delete(r.values, name)
	r.malformed = append(r.malformed, name)
}

// ReadRefs returns the facts about HEAD, the refs and the stash. A ref with a bad
// name or value is left out and named in malformed, as is a stash reflog with a bad line.
func ReadRefs(d Dir, f gitdata.Format) (facts Facts, malformed []string, err error) {
	state, err := readRefState(d, f)
	if err != nil {
		return nil, nil, err
	}
	stash, sound, err := state.stash()
	if err != nil {
		return nil, nil, err
	}
	if !sound {
		state.malformed = append(state.malformed, "logs/"+stashRef)
	}
	facts = state.values
	delete(facts, stashRef)
	for id, value := range stashValues(stash) {
		facts[stashPrefix+id] = value
	}
	slices.Sort(state.malformed)
	return facts, state.malformed, nil
}

func changeRefs(edit *Edit, d Dir, f gitdata.Format, refs, stash map[string]string, log *Stamp) error {
	state, err := readRefState(d, f)
	if err != nil {
		return err
	}
	update := refUpdate{values: map[string]string{}}
	for _, name := range sortedKeys(refs) {
		value := refs[name]
		if name == stashRef || !state.backend.holds(name) || value != "" && !isRefValue(f, name, value) {
			return badFact(name)
		}
		if value != state.values[name] {
			update.values[name] = value
		}
	}
	err = state.changeStash(&update, f, stash)
	if err != nil || len(update.values) == 0 {
		return err
	}
	after := maps.Clone(state.values)
	maps.Copy(after, update.values)
	maps.DeleteFunc(after, func(_, value string) bool { return value == "" })
	err = state.checkClashes(after)
	if err != nil {
		return err
	}
	if log != nil {
		update.logs = logMoves(f, state.values, after, *log)
	}
	return state.backend.write(edit, update)
}

// checkClashes looks at the refs that are new in after. A malformed ref is in the way like any other.
func (r *refState) checkClashes(after map[string]string) error {
	names := slices.AppendSeq(slices.Clone(r.malformed), maps.Keys(after))
	slices.Sort(names)
	for _, name := range names {
		if after[name] == "" || r.values[name] != "" {
			continue
		}
		if other, found := findClash(name, names); found {
			return &ClashError{Key: name, With: other}
		}
	}
	return nil
}

// logMoves returns the reflog entries for the branches and the HEAD that move.
func logMoves(f gitdata.Format, before, after map[string]string, stamp Stamp) map[string]logEntry {
	logs := map[string]logEntry{}
	for name, value := range after {
		if name != "HEAD" && !strings.HasPrefix(name, "refs/heads/") {
			continue
		}
		from, to := resolveRef(before, name), resolveRef(after, name)
		if to != "" && (value != before[name] || name == "HEAD" && from != to) {
			logs[name] = stamp.entry(f, from, to)
		}
	}
	return logs
}
