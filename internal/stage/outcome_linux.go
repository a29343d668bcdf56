package stage

import "slices"

// writeManifest writes the manifest that becomes current when the journal commits.
func (t *transaction) writeManifest() error {
	next := *t.stage.manifest
	entries, moved := byPlace(next.Entries), map[place]*move{}
	var applied []*entry
	for _, m := range t.moves {
		if m.aside {
			continue
		}
		e := *m.entry
		moved[e.At], entries[e.At] = m, &e
		if t.Undo {
			e.Done, e.Relink = nil, e.New.Linked && e.Base.same(e.New)
			e.Restored = t.stage.setup.Trees[e.At.Tree].Method == Copy && e.Base.exists()
		} else {
			e.Done, e.Relink, applied = m.outcome(), false, append(applied, &e)
		}
	}
	if t.live {
		if err := t.stage.keepApplied(applied); err != nil {
			return err
		}
	}
	next.Entries, next.Refs = nil, slices.Clone(next.Refs)
	for _, e := range entries {
		if e.needed() {
			next.Entries = append(next.Entries, e)
		}
	}
	sortEntries(next.Entries)
	for i, r := range next.Refs {
		if m := refCarrier(r, moved); m != nil {
			next.Refs[i] = t.refOutcome(r, m)
		}
	}
	t.next = &next
	return writeRecord(t.nextManifest(), t.next, true)
}

func (m *move) outcome() *outcome {
	e := m.entry
	if m.detour != nil {
		return &outcome{Was: e.New, Now: e.New, Detour: m.detour, Before: e.Done}
	}
	done := &outcome{Was: m.from, Now: m.to, Saved: m.saved}
	// The user's lines in a reflog count as a later edit.
	if m.merged {
		if done.Now = e.New; !e.isReflog() && !m.skip {
			done.Merged = m.to
		}
	}
	if m.skip {
		done.Was = done.Now // undo leaves alone what apply did not write
	}
	switch earlier := e.Done; {
	case earlier == nil || earlier.Was == earlier.Now || m.conflict:
	case e.isReflog() || !m.merged && !earlier.Merged.exists() || m.from.same(earlier.left()):
		if done.Was, done.Saved = earlier.Was, earlier.Saved; m.skip && m.merged && !e.isReflog() {
			done.Merged = earlier.left()
		}
	} // otherwise going back further would lose what the user did between the two applies
	return done
}

func (t *transaction) refOutcome(r refMove, carrier *move) refMove {
	switch way, routed := t.routes[r.Repo.join(r.Update.Name)]; {
	case t.Undo:
		r.Host, r.Left, r.Landed, r.LandedAt = r.Update.Old, false, "", ""
	case way.from != "":
		if r.Host == r.Update.Old || r.Host != way.from {
			r.Update.Old = way.from
		}
		r.Host, r.Left, r.Stale = r.Update.New, false, false
	case routed || carrier.detour != nil:
		if r.Left = r.Left || r.Host == r.Update.Old; way.landed != "" {
			r.Landed, r.LandedAt = way.landed, r.Update.New
		}
	case r.Landed == "" || r.LandedAt != r.Update.New:
		r.Host, r.Left = r.Update.New, false
	}
	return r
}
