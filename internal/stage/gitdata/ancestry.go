package gitdata

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// MergeBase returns the newest commit that both a and b contain, or "" if there is
// none. Like git it walks by commit date, and stops where the two histories meet.
func (s *Store) MergeBase(a, b string) (string, error) {
	const fromA, fromB, older = 1, 2, 4
	type commit struct {
		id      string
		date    int64
		parents []string
	}
	var queue []commit // the newest last
	marks := map[string]int{}
	mark := func(id string, with int) error {
		if marks[id]&with == with {
			return nil
		}
		marks[id] |= with
		o, err := s.read(id)
		if errors.Is(err, errMissing) { // beyond the edge of a shallow clone
			return nil
		} else if err == nil && o.kind != "commit" {
			return errCorrupt
		}
		c := commit{id: id, parents: headers(o.data, "parent ")}
		if who := strings.Fields(strings.Join(headers(o.data, "committer "), " ")); len(who) > 1 {
			c.date, _ = strconv.ParseInt(who[len(who)-2], 10, 64)
		}
		at, _ := slices.BinarySearchFunc(queue, c.date, func(c commit, date int64) int { return int(min(max(c.date-date, -1), 1)) })
		queue = slices.Insert(queue, at, c)
		return err
	}
	err := errors.Join(mark(a, fromA), mark(b, fromB))
	var common []string
	for err == nil && slices.ContainsFunc(queue, func(c commit) bool { return marks[c.id]&older == 0 }) {
		c := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		with := marks[c.id]
		if with == fromA|fromB {
			common, with = append(common, c.id), with|older
		}
		for _, parent := range c.parents {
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

// Files returns what a commit has at each path. The commit "" has nothing.
func (s *Store) Files(commit string) (map[string]File, error) {
	files := map[string]File{}
	if commit == "" {
		return files, nil
	}
	tree, err := s.TreeOf(commit)
	if err != nil {
		return nil, err
	}
	return files, s.list(tree, "", files)
}

func (s *Store) list(tree, prefix string, files map[string]File) error {
	if len(prefix) > maxIndexPath || len(files) > maxVisits {
		return ErrBudget
	}
	entries, err := s.tree(tree)
	for name, e := range entries {
		if e.leaf() {
			mode, _ := strconv.ParseUint(e.mode, 8, 32)
			files[prefix+name] = File{uint32(mode), e.id}
		} else if err := s.list(e.subtree(), prefix+name+"/", files); err != nil {
			return err
		}
	}
	return err
}

// Content returns a blob's bytes.
func (s *Store) Content(id string) ([]byte, error) {
	o, err := s.read(id)
	if err == nil && o.kind != "blob" {
		return nil, errCorrupt
	}
	return o.data, err
}
