package gitstate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// The stash is the reflog of this ref, which itself names the top entry.
const stashRef = "refs/stash"

// A script can stash several times in a second. An entry's rank says how many of that second lie below it.
const maxRank = 100

type rankedEntry struct {
	logEntry
	rank int
}

// stash returns the entries of the stash, oldest first.
func (r *refState) stash() (entries []logEntry, sound bool, err error) {
	top := r.values[stashRef]
	if top == "" {
		return nil, true, nil
	}
	entries, sound, err = r.backend.reflog(stashRef)
	entries = slices.DeleteFunc(entries, func(e logEntry) bool { return strings.Trim(e.to, "0") == "" })
	if !slices.ContainsFunc(entries, func(e logEntry) bool { return e.to == top }) {
		// The reflog has expired or is lost, but the ref still keeps this commit.
		entries = append(entries, logEntry{to: top, name: "unknown", email: "unknown", time: 1})
	}
	return entries, sound, err
}

// stashValues returns the facts by commit. Of a commit that is stashed twice, the older entry counts.
func stashValues(entries []logEntry) map[string]string {
	values := map[string]string{}
	inSecond := map[int64]int{}
	for _, e := range entries {
		if values[e.to] == "" {
			values[e.to] = e.describe() + strings.Repeat("\n", min(inSecond[e.time], maxRank))
		}
		inSecond[e.time]++
	}
	return values
}

// changeStash adds to update what gives the stash these values.
func (r *refState) changeStash(update *refUpdate, f gitdata.Format, values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	entries, _, err := r.stash()
	if err != nil {
		return err
	}
	present, changed := stashValues(entries), map[string]bool{}
	var added []rankedEntry
	for _, id := range sortedKeys(values) {
		description := strings.TrimRight(values[id], "\n")
		e, ok := parseDescription(description)
		if !namesObject(f, id) || !ok && values[id] != "" {
			return badFact(stashPrefix + id)
		}
		if values[id] == present[id] {
			continue
		}
		changed[id], e.to = true, id
		if ok {
			added = append(added, rankedEntry{e, len(values[id]) - len(description)})
		}
	}
	if len(changed) == 0 {
		return nil
	}
	update.stash = insertByTime(slices.DeleteFunc(entries, func(e logEntry) bool { return changed[e.to] }), added)
	top := ""
	for i := range update.stash {
		update.stash[i].from = cmp.Or(top, zeroID(f))
		top = update.stash[i].to
	}
	update.values[stashRef] = top
	return nil
}

// insertByTime puts each added entry above the topmost one that is older, and above as many of its own second as its rank says.
func insertByTime(entries []logEntry, added []rankedEntry) []logEntry {
	slices.SortStableFunc(added, func(a, b rankedEntry) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.rank, b.rank)) })
	for _, e := range added {
		at := len(entries)
		for at > 0 && entries[at-1].time >= e.time {
			at--
		}
		for left := e.rank; left > 0 && at < len(entries) && entries[at].time == e.time; left-- {
			at++
		}
		entries = slices.Insert(entries, at, e.logEntry)
	}
	return entries
}
