package gitdata

import (
	"errors"
	"slices"
)

// Closure returns the objects that tips and blobs need and that the known tips
// do not provide. Like a push it compares each new commit with its parents
// only, so it may also list an object that is elsewhere in the known history.
//
// Each listed object has been read, and checked against its id, against the
// type by which it is named, and for what git fsck calls an error in a tree,
// commit or tag. Gitlinks are not followed.
func (s *Store) Closure(tips, blobs, known []string) ([]string, error) {
	c, err := s.closure(tips, blobs, known)
	if err != nil {
		return nil, err
	}
	return c.needed, nil
}

type closure struct {
	store    *Store
	known    []string           // the commits of the known tips
	isKnown  map[string]bool    // the known tips as given, which may be tags
	kinds    map[string]string  // of the objects that are needed or provided
	compared map[[2]string]bool // pairs of trees
	searched bool               // the known commits' whole trees are in kinds

	needed []string
	tips   []string // the commits that the tips lead to
	relied []string // the known commits that the needed objects build on
}

func (s *Store) closure(tips, blobs, known []string) (*closure, error) {
	c := &closure{store: s, isKnown: map[string]bool{}, kinds: map[string]string{}, compared: map[[2]string]bool{}}
	for _, id := range known {
		c.isKnown[id] = true
	}
	var err error
	c.known, err = s.peelKnown(known)
	for _, id := range tips {
		if err == nil {
			err = c.addTip(id)
		}
	}
	if err == nil {
		err = c.addCommits()
	}
	for _, id := range blobs {
		if err == nil {
			err = c.add(id, "blob", 0)
		}
	}
	return c, err
}

func (c *closure) addTip(id string) error {
	if c.store.commits[id] != nil {
		return c.add(id, "commit", 0)
	}
	o, err := c.store.verify(id)
	if err != nil {
		return err
	}
	return c.add(id, o.kind, 0)
}

// add lists an object that is named as being of a kind, and all below it. It leaves commits to addCommits.
func (c *closure) add(id, kind string, depth int) error {
	if seen := c.kinds[id]; seen == kind {
		return nil
	} else if seen != "" {
		return wrongKind(id, seen, kind)
	}
	if depth > maxTreeDepth {
		return malformed(id, "it is nested too deeply")
	}
	o, err := c.store.verify(id)
	if errors.Is(err, ErrMissing) && !c.searched { // a partial clone lacks some of what it knows
		err = c.provideKnownTrees()
		if err != nil {
			return err
		}
		return c.add(id, kind, depth)
	}
	switch {
	case err != nil:
		return err
	case o.kind != kind:
		return wrongKind(id, o.kind, kind)
	case kind != "blob" && o.size > maxObjectSize:
		return objectError(id, errTooLarge)
	}
	c.kinds[id] = kind
	if kind == "commit" {
		c.tips = append(c.tips, id)
		return nil
	}
	if c.isKnown[id] {
		return nil
	}
	c.needed = append(c.needed, id)
	return c.addBelow(id, o, depth+1)
}

func (c *closure) addBelow(id string, o object, depth int) error {
	switch o.kind {
	case "tag":
		target, kind, why := c.store.format.checkTag(o.data)
		if why != "" {
			return malformed(id, why)
		}
		return c.add(target, kind, depth)
	case "tree":
		entries, ok := c.store.format.parseTree(o.data)
		if !ok {
			return malformed(id, "bad tree entry")
		}
		if why := checkTree(entries); why != "" {
			return malformed(id, why)
		}
		return c.addEntries(entries, depth)
	}
	return nil
}

func (c *closure) addEntries(entries []treeEntry, depth int) error {
	for _, e := range entries {
		if e.Mode == ModeGitlink {
			continue
		}
		err := c.add(e.ID, e.kind(), depth)
		if err != nil {
			return err
		}
	}
	return nil
}

// kind returns the kind of object that anything but a gitlink names.
func (f File) kind() string {
	if f.Mode == ModeTree {
		return "tree"
	}
	return "blob"
}

// addCommits lists the new commits, parents first: by the time that a commit
// is compared with a parent, all that the parent has is needed or provided.
func (c *closure) addCommits() error {
	commits, err := c.store.newCommits(c.tips, c.known)
	if err != nil {
		return err
	}
	named, isNew := slices.Clone(c.tips), map[string]bool{}
	for _, commit := range slices.Backward(commits) {
		err := c.addCommit(commit)
		if err != nil {
			return err
		}
		named, isNew[commit.ID] = append(named, commit.Parents...), true
	}
	c.relied = append(c.relied, slices.DeleteFunc(named, func(id string) bool { return isNew[id] })...)
	return nil
}

func (c *closure) addCommit(commit Commit) error {
	data, err := c.store.readAs("commit", commit.ID)
	if err != nil {
		return err
	}
	if why := c.store.format.checkCommit(data); why != "" {
		return malformed(commit.ID, why)
	}
	c.needed = append(c.needed, commit.ID)
	tree := c.store.commits[commit.ID].tree
	for _, id := range commit.Parents {
		parent, err := c.store.commit(id)
		if err != nil {
			return err
		}
		err = c.provide(parent.tree, tree, 0)
		if err != nil {
			return err
		}
	}
	return c.add(tree, "tree", 0)
}

// provide notes that the tree old, and all in it, need not be listed. It looks
// only into the folders that differ in the tree now, which may be "".
func (c *closure) provide(old, now string, depth int) error {
	c.kinds[old] = "tree"
	pair := [2]string{old, now}
	if old == now || c.compared[pair] || depth > maxTreeDepth {
		return nil
	}
	c.compared[pair] = true
	// A tree that cannot be read provides nothing more. If it is needed, add reports it.
	before, err1 := c.store.tree(old)
	after, err2 := c.store.tree(now)
	err := errors.Join(err1, err2)
	if errors.Is(err, ErrBudget) {
		return err
	}
	for name, file := range before {
		if file.Mode == ModeTree {
			err := c.provide(file.ID, after[name].subtree(), depth+1)
			if err != nil {
				return err
			}
		} else if file.Mode != ModeGitlink {
			c.kinds[file.ID] = "blob"
		}
	}
	return nil
}

func (c *closure) provideKnownTrees() error {
	c.searched = true
	c.relied = append(c.relied, c.known...)
	for _, id := range c.known {
		err := c.provide(c.store.commits[id].tree, "", 0)
		if err != nil {
			return err
		}
	}
	return nil
}
