package gitdata

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
)

const (
	maxVisits = 1 << 20
	maxPaths  = 1000
)

// History finds the paths that new commits touch.
type History struct {
	Store *Store
	Known func(id string) bool              // reports an object that is not new; the walk stops there
	Match func(path string, link bool) bool // picks the paths of interest

	steps  map[string]step
	visits int
}

type step struct{ paths, next []string }

// Touched returns the matching paths that any new commit reachable from tip
// adds, changes or deletes. On an error it returns what it had found by then.
func (h *History) Touched(tip string) ([]string, error) {
	found, seen := map[string]bool{}, map[string]bool{tip: true}
	var failure error
	for queue := []string{tip}; len(queue) > 0 && !errors.Is(failure, ErrBudget); queue = queue[1:] {
		s, err := h.step(queue[0])
		if h.visits++; h.visits > maxVisits || len(found) > maxPaths {
			err = ErrBudget
		}
		if err != nil {
			failure = err
		}
		for _, p := range s.paths {
			found[p] = true
		}
		for _, id := range s.next {
			if !seen[id] {
				seen[id] = true
				queue = append(queue, id)
			}
		}
	}
	return slices.Sorted(maps.Keys(found)), failure
}

func (h *History) step(id string) (step, error) {
	if s, ok := h.steps[id]; ok || h.Known(id) {
		return s, nil
	}
	o, err := h.Store.read(id)
	var s step
	switch o.kind {
	case "tag":
		s.next = headers(o.data, "object ")
	case "commit":
		s.next = headers(o.data, "parent ")
		s.paths, err = h.introduced(id, s.next)
	}
	if err == nil {
		if h.steps == nil {
			h.steps = map[string]step{}
		}
		h.steps[id] = s
	}
	return s, err
}

// introduced returns the matching paths in which a commit differs from every parent.
func (h *History) introduced(id string, parents []string) ([]string, error) {
	tree, err := h.Store.TreeOf(id)
	if err != nil {
		return nil, err
	}
	counts, compared := map[string]int{}, 0
	for i := range max(1, len(parents)) {
		before := ""
		if i < len(parents) {
			// A shallow clone lacks the parent, and then the whole tree is new.
			if before, err = h.Store.TreeOf(parents[i]); err != nil && !errors.Is(err, ErrMissing) {
				break
			}
		}
		paths := map[string]bool{}
		err = h.diff(before, tree, "", paths)
		for p := range paths {
			counts[p]++
		}
		if compared++; err != nil {
			break
		}
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n < compared })
	return slices.Collect(maps.Keys(counts)), err
}

func headers(data []byte, prefix string) []string {
	head, _, _ := bytes.Cut(data, []byte("\n\n"))
	var values []string
	for line := range strings.SplitSeq(string(head), "\n") {
		if v, ok := strings.CutPrefix(line, prefix); ok {
			values = append(values, strings.ToLower(v))
		}
	}
	return values
}

func (h *History) diff(before, after, prefix string, out map[string]bool) error {
	if before == after {
		return nil
	}
	if strings.Count(prefix, "/") > maxTreeDepth || len(prefix) > maxIndexPath {
		return ErrBudget
	}
	old, err1 := h.Store.tree(before)
	now, err2 := h.Store.tree(after)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	for name := range old {
		if _, ok := now[name]; !ok {
			now[name] = File{}
		}
	}
	for name, b := range now {
		a := old[name]
		if a == b {
			continue
		}
		if h.visits++; h.visits > maxVisits || len(out) > maxPaths {
			return ErrBudget
		}
		if (a.leaf() != File{} || b.leaf() != File{}) && h.Match(prefix+name, b.Mode == ModeLink) {
			out[prefix+name] = true
		}
		if err := h.diff(a.subtree(), b.subtree(), prefix+name+"/", out); err != nil {
			return err
		}
	}
	return nil
}
