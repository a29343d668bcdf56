package gitdata

import (
	"cmp"
	"slices"
	"strings"
)

// The stash is the reflog of this ref, which itself names the top entry.
const stashRef = "refs/stash"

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
	for _, e := range slices.Backward(entries) {
		values[e.to] = e.describe()
	}
	return values
}

// changeStash adds to update what gives the stash these values.
func (r *refState) changeStash(update *refUpdate, f Format, values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	entries, _, err := r.stash()
	if err != nil {
		return err
	}
	present, changed := stashValues(entries), map[string]bool{}
	var added []logEntry
	for _, id := range sortedKeys(values) {
		e, ok := parseDescription(values[id])
		if !f.namesObject(id) || !ok && values[id] != "" {
			return badFact(stashPrefix + id)
		}
		if values[id] == present[id] {
			continue
		}
		changed[id], e.to = true, id
		if ok {
			added = append(added, e)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	update.stash = insertByTime(slices.DeleteFunc(entries, func(e logEntry) bool { return changed[e.to] }), added)
	top := ""
	for i := range update.stash {
		update.stash[i].from = cmp.Or(top, f.zeroID())
		top = update.stash[i].to
	}
	update.values[stashRef] = top
	return nil
}

// insertByTime puts each added entry above the topmost one that is no newer.
func insertByTime(entries, added []logEntry) []logEntry {
	slices.SortStableFunc(added, func(a, b logEntry) int { return cmp.Compare(a.time, b.time) })
	merged := make([]logEntry, len(entries)+len(added))
	for i := len(merged) - 1; i >= 0; i-- {
		from := &added
		if len(added) == 0 || len(entries) > 0 && entries[len(entries)-1].time > added[len(added)-1].time {
			from = &entries
		}
		last := len(*from) - 1
		merged[i], *from = (*from)[last], (*from)[:last]
	}
	return merged
}
