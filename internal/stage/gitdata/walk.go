package gitdata

import (
	"container/heap"
	"errors"
	"math"
	"slices"
)

// How many known commits a walk may read, beyond a few for each commit that looks new.
const (
	stepsByDate     = 1 << 15 // those that their dates say may lead to a commit that looks new
	stepsByDistance = 128     // those nearest to the known tips, in case the dates are wrong
)

// A walk finds the commits that some tips contain and some known commits do not.
//
// It goes down from both sides. A commit counts as known only once a path to it
// from a known one has been read, so dates decide the order of reading and
// nothing else: wrong ones cannot hide a new commit.
type walk struct {
	store *Store
	nodes map[string]*node
	found []*node // reached from the tips, in that order
	err   error   // the budget ran out

	fresh, known dateQueue // each side's commits whose parents are yet to be visited
	nearest      []*node   // the known side's again, breadth first

	freshSteps, dateSteps int
}

type node struct {
	*commit        // nil if it could not be read
	err      error // why not
	order    int   // breaks ties between dates
	reached  bool  // from the tips
	known    bool
	expanded bool // its parents have been visited
	children int  // new ones that are not listed yet
}

func (s *Store) startWalk(tips, known []string) *walk {
	w := &walk{store: s, nodes: map[string]*node{}}
	w.markKnown(known)
	for _, id := range tips {
		w.reach(id)
	}
	return w
}

func (w *walk) node(id string) *node {
	n := w.nodes[id]
	if n != nil {
		return n
	}
	n = &node{order: len(w.nodes)}
	n.commit, n.err = w.store.commit(id)
	if errors.Is(n.err, ErrBudget) {
		w.err = n.err
	}
	w.nodes[id] = n
	return n
}

func (w *walk) reach(id string) {
	n := w.node(id)
	if n.reached {
		return
	}
	n.reached = true
	w.found = append(w.found, n)
	if n.commit != nil && !n.known {
		heap.Push(&w.fresh, n)
	}
}

// markKnown marks commits, and all that has been visited below them.
func (w *walk) markKnown(ids []string) {
	for queue := slices.Clone(ids); len(queue) > 0; queue = queue[1:] {
		n := w.node(queue[0])
		if n.known {
			continue
		}
		n.known = true
		if n.expanded {
			queue = append(queue, w.store.parents(n.commit)...)
		} else if n.commit != nil {
			heap.Push(&w.known, n)
			w.nearest = append(w.nearest, n)
		}
	}
}

func (w *walk) expandKnown(n *node) {
	if !n.expanded {
		n.expanded = true
		w.markKnown(w.store.parents(n.commit))
	}
}

// unfinished reports whether a commit that looks new has parents to visit.
func (w *walk) unfinished() bool {
	for len(w.fresh) > 0 && w.fresh[0].known {
		heap.Pop(&w.fresh)
	}
	return w.err == nil && len(w.fresh) > 0
}

// step visits the parents of one commit. The walk must be unfinished.
func (w *walk) step() {
	if w.mayStepByDate(w.fresh[0].date) {
		w.stepByDate()
		return
	}
	n := heap.Pop(&w.fresh).(*node)
	n.expanded = true
	w.freshSteps++
	for _, id := range w.store.parents(n.commit) {
		w.reach(id)
	}
	w.stepByDistance()
}

// mayStepByDate reports whether the known side has a commit that is no older than date, and steps to spare.
func (w *walk) mayStepByDate(date int64) bool {
	return w.err == nil && len(w.known) > 0 && w.known[0].date >= date && w.dateSteps < stepsByDate+4*w.freshSteps
}

func (w *walk) stepByDate() {
	w.dateSteps++
	w.expandKnown(heap.Pop(&w.known).(*node))
}

func (w *walk) stepByDistance() {
	for len(w.nearest) > 0 && w.err == nil {
		n := w.nearest[0]
		w.nearest = w.nearest[1:]
		if !n.expanded {
			w.expandKnown(n)
			return
		}
	}
}

// settle reads on from the known side, in case it leads to a commit that looks new.
func (w *walk) settle() {
	oldest, anyNew := int64(math.MaxInt64), false
	for _, n := range w.found {
		anyNew = anyNew || !n.known
		if !n.known && n.commit != nil {
			oldest = min(oldest, n.date)
		}
	}
	if !anyNew {
		return
	}
	for range stepsByDistance {
		w.stepByDistance()
	}
	for w.mayStepByDate(oldest) {
		w.stepByDate()
	}
}

// failure returns why the walk is incomplete, if it is.
func (w *walk) failure() error {
	for _, n := range w.found {
		if w.err == nil && !n.known && n.err != nil {
			return n.err
		}
	}
	return w.err
}

// childrenFirst lists the new commits: the newest first, but none before its children.
func (w *walk) childrenFirst() (commits []Commit) {
	fresh := slices.DeleteFunc(slices.Clone(w.found), func(n *node) bool { return n.known })
	for _, n := range fresh {
		for _, id := range w.store.parents(n.commit) {
			w.nodes[id].children++
		}
	}
	ready := dateQueue(slices.DeleteFunc(fresh, func(n *node) bool { return n.children > 0 }))
	heap.Init(&ready)
	for len(ready) > 0 {
		n := heap.Pop(&ready).(*node)
		c := n.Commit
		c.Parents = slices.Clone(w.store.parents(n.commit))
		commits = append(commits, c)
		for _, id := range c.Parents {
			parent := w.nodes[id]
			parent.children--
			if parent.children == 0 && !parent.known {
				heap.Push(&ready, parent)
			}
		}
	}
	return commits
}

// A dateQueue is a heap with the newest commit on top.
type dateQueue []*node

func (q dateQueue) Len() int      { return len(q) }
func (q dateQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *dateQueue) Push(n any)   { *q = append(*q, n.(*node)) }

func (q dateQueue) Less(i, j int) bool {
	return q[i].date > q[j].date || q[i].date == q[j].date && q[i].order < q[j].order
}

func (q *dateQueue) Pop() any {
	n := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return n
}
