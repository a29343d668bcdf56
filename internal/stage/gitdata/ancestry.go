package gitdata

import (
	"cmp"
	"errors"
	"slices"
)

// MergeBase returns the newest commit that both a and b contain, or "" if there is
// none. Like git it walks by commit date, and stops where the two histories meet.
func (s *Store) MergeBase(a, b string) (string, error) {
	const fromA, fromB, older = 1, 2, 4
	var queue []*commit // the newest last
	marks := map[string]int{}
	mark := func(id string, with int) error {
		if marks[id]&with == with {
			return nil
		}
		marks[id] |= with
		c, err := s.commit(id)
		if errors.Is(err, ErrMissing) { // beyond the edge of a shallow clone
			return nil
		} else if err != nil {
			return err
		}
		at, _ := slices.BinarySearchFunc(queue, c.date, func(c *commit, date int64) int { return cmp.Compare(c.date, date) })
		queue = slices.Insert(queue, at, c)
		return nil
	}
	err := errors.Join(mark(a, fromA), mark(b, fromB))
	var common []string
	for err == nil && slices.ContainsFunc(queue, func(c *commit) bool { return marks[c.ID]&older == 0 }) {
		c := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		with := marks[c.ID]
		if with == fromA|fromB {
			common, with = append(common, c.ID), with|older
		}
		for _, parent := range s.parents(c) {
			if err == nil {
				err = mark(parent, with)
			}
		}
	}
	for _, id := range common {
		if id == a || id == b {
			return id, nil
		}
	}
	if i := slices.IndexFunc(common, func(id string) bool { return marks[id]&older == 0 }); i >= 0 {
		return common[i], err
	}
	return "", err
}

// Contains reports whether ancestor is tip or in its history. The answer does not depend on commit dates.
func (s *Store) Contains(tip, ancestor string) (bool, error) {
	if tip == ancestor {
		return true, nil
	}
	tip, err := s.Peel(tip)
	if err != nil {
		return false, err
	}
	ancestor, err = s.Peel(ancestor)
	if err != nil || tip == "" || ancestor == "" {
		return false, err
	}
	// No commit on the way from tip to ancestor is in ancestor's history, so the walk skips none of them.
	w := s.startWalk([]string{tip}, []string{ancestor})
	for !w.nodes[ancestor].reached && w.unfinished() {
		w.step()
	}
	if w.nodes[ancestor].reached {
		return true, nil
	}
	return false, w.failure()
}

// Commits returns the commits that tips contain and known do not, children
// first. Tags are peeled, and known ids that cannot be read are passed over.
//
// It never leaves out a new commit. It may list a known one, if the dates
// mislead and that commit is also far from every known tip.
func (s *Store) Commits(tips, known []string) ([]Commit, error) {
	var starts []string
	for _, id := range tips {
		peeled, err := s.Peel(id)
		if err != nil {
			return nil, err
		}
		if peeled != "" {
			starts = append(starts, peeled)
		}
	}
	if len(starts) == 0 {
		return nil, nil
	}
	ends, err := s.peelKnown(known)
	if err != nil {
		return nil, err
	}
	return s.newCommits(starts, ends)
}

// peelKnown returns the commits that ids lead to, passing over those that cannot be read.
func (s *Store) peelKnown(ids []string) (commits []string, err error) {
	for _, id := range ids {
		peeled, err := s.Peel(id)
		if errors.Is(err, ErrBudget) {
			return nil, err
		}
		if peeled != "" {
			commits = append(commits, peeled)
		}
	}
	return commits, nil
}

// newCommits is Commits for ids that are peeled already.
func (s *Store) newCommits(tips, known []string) ([]Commit, error) {
	w := s.startWalk(tips, known)
	for w.unfinished() {
		w.step()
	}
	w.settle()
	err := w.failure()
	if err != nil {
		return nil, err
	}
	return w.childrenFirst(), nil
}
