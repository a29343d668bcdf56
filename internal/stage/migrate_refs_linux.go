package stage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// addFacts restates by their meaning the changes to the files that hold git's state.
func (m *migration) addFacts() error {
	for _, r := range m.known {
		for _, move := range m.refMoves(r) {
			m.addRef(r, move)
		}
	}
	// After all refs, as a worktree's HEAD names a branch of another directory.
	for _, r := range m.known {
		if err := m.addReftable(r); err != nil {
			return err
		}
		m.addHead(r)
		m.addStash(r)
		if err := m.addIndex(r); err != nil {
			return err
		}
	}
	m.index()
	m.classify()
	return nil
}

// setFact lists a fact, with the value that the run began from and the one that it has.
func (m *migration) setFact(r *repo, key, origin, run string) *change {
	f := m.changeAt(factPath(r.GitDir, key), true, node{})
	f.origin, f.new = valueNode(origin), valueNode(run)
	return f
}

func (m *migration) recordOf(f *change) *applied {
	done := recordOf(m.records, f.path, true)
	done.start, done.from = f.start, f.origin
	return done
}

// tookFact notes that an apply gave the host the value now in place of was.
func (m *migration) tookFact(f *change, was, now string) {
	done := m.recordOf(f)
	done.took, done.run, done.was, done.now = true, valueNode(now), valueNode(was), valueNode(now)
}

func (m *migration) gitText(n node) []byte {
	data, _ := m.read(n, gitdata.MaxIndexSize)
	return data
}

// refMoves returns the moves that the old manifest has, and those of ref files that it held or had not seen.
func (m *migration) refMoves(r *repo) map[string]format1.RefMove {
	moves := map[string]format1.RefMove{}
	for _, move := range m.old.Manifest.Refs {
		if pathOf(move.Repo) == r.GitDir && move.Update.Name != "refs/stash" {
			moves[move.Update.Name] = move
		}
	}
	packedPath := r.GitDir + "/packed-refs"
	before, _ := gitdata.ParsePackedRefs(m.gitText(m.files.Node(packedPath)))
	after, _ := gitdata.ParsePackedRefs(m.gitText(m.node(packedPath)))
	names, repacked := m.unlistedRefs(r), isUnlistedRef(m.entries[packedPath])
	if repacked {
		names = slices.Concat(names, keysOf(moves), slices.DeleteFunc(union(keysOf(before), keysOf(after)), func(name string) bool { return before[name] == after[name] }))
	}
	for _, name := range union(names, nil) {
		path := fstree.Join(r.GitDir, name)
		move, listed := moves[name]
		if !listed {
			move.Update.Name, move.Update.Old = name, m.startRefs(r)[name]
			move.Host, move.Stale = move.Update.Old, repacked && m.entries[packedPath].Stale != ""
		}
		loose, valid := gitdata.ParseRef(m.gitText(m.node(path)))
		if name == "refs/stash" || m.node(path).IsLeaf() && !valid || listed && m.entries[path] == nil && loose != "" {
			continue
		}
		move.Update.New = cmp.Or(loose, after[name])
		if done := m.records[path]; !listed && done != nil && done.undoable() {
			was, _ := gitdata.ParseRef(m.gitText(done.was))
			move.Update.Old = cmp.Or(was, before[name])
		}
		if move.Update.New != move.Update.Old || move.Update.New != move.Host {
			moves[name] = move
		} else {
			delete(moves, name)
		}
	}
	return moves
}

func isUnlistedRef(e *format1.Entry) bool {
	return e != nil && (e.Unlisted || e.Role != format1.RoleRef)
}

func (m *migration) unlistedRefs(r *repo) (names []string) {
	for _, c := range below(m.changes, r.GitDir) {
		name := fstree.Below(c.path, r.GitDir)
		isRef := name == keyHead || strings.HasPrefix(name, "refs/") && !strings.HasSuffix(name, ".lock")
		if c.repo == r && isRef && (c.new.IsLeaf() || c.origin.IsLeaf()) && isUnlistedRef(m.entries[c.path]) {
			names = append(names, name)
		}
	}
	return names
}

func (m *migration) addRef(r *repo, move format1.RefMove) {
	u := move.Update
	e := m.entries[fstree.Join(r.GitDir, u.Name)]
	carrier := cmp.Or(e, m.entries[r.GitDir+"/packed-refs"])
	taken, origin := move.Host != u.Old, u.Old
	stale := !taken && (move.Stale || carrier != nil && carrier.Stale != "")
	if stale && u.Name != keyHead {
		origin = m.refOrigin(r, u.Name, u.Old, u.New)
	}
	f := m.setFact(r, u.Name, origin, u.New)
	if origin == "" && u.New == "" && u.Old != "" {
		f.origin, f.new, f.skip = f.start, f.start, "the run deleted it, but you may have moved it meanwhile"
	}
	if taken {
		m.tookFact(f, u.Old, move.Host)
	}
	switch {
	case move.Landed != "":
		done := m.recordOf(f)
		done.rode, done.rider = true, valueNode(move.LandedAt)
		// Undo removes that branch, unless the user has made it their own.
		if m.startRefs(r)[move.Landed] == move.LandedAt {
			m.recordOf(m.changeAt(factPath(r.GitDir, move.Landed), true, node{})).now = valueNode(move.LandedAt)
		}
	case move.Left && carrier != nil && !carrier.Pending():
		done := m.recordOf(f)
		done.rode, done.rider = true, f.new
	}
}

// refOrigin returns where the run found a ref that the user may have moved since, or "" if that cannot be told.
func (m *migration) refOrigin(r *repo, name, host, run string) string {
	log := r.GitDir + "/logs/" + name
	if c := m.byPath[log]; c != nil && c.new.Exists() {
		users := string(m.gitText(c.start))
		for line := range strings.Lines(string(m.gitText(c.new))) {
			from, _, _ := strings.Cut(line, " ")
			if strings.Contains(users, line) {
				continue
			} else if m.historyFor(r).Has(from) {
				return from
			}
			break
		}
	}
	if !gitdata.IsID(host) || !gitdata.IsID(run) || !strings.HasPrefix(name, branches) && !strings.HasPrefix(name, "refs/remotes/") {
		return ""
	}
	shared, _ := m.historyFor(r).MergeBase(host, run)
	if shared == run { // the run may have taken commits off it, or the user added some
		return ""
	}
	return shared
}

// addHead keeps the run on the branch that it committed to, whichever the user is on now.
func (m *migration) addHead(r *repo) {
	if m.byPath[factPath(r.GitDir, keyHead)] == nil {
		if branch := m.committedTo(r); branch != "" {
			m.setFact(r, keyHead, "ref: "+branch, "ref: "+branch)
		}
	}
	// Undo moves a branch that is checked out only if it knows that the apply found it so.
	run := m.head(r, runValue)
	moved := m.records[factPath(r.Common, run.branch)]
	if moved == nil || !moved.undoable() || m.byPath[r.GitDir+"/logs/HEAD"] == nil && m.byPath[r.GitDir+"/index"] == nil {
		return
	}
	done := m.recordOf(m.changeAt(factPath(r.GitDir, keyHead), true, node{}))
	done.watched = true
	if !done.undoable() {
		done.was, done.now = valueNode(run.value()), valueNode(run.value())
	}
}

// committedTo returns the branch that the run moved along with HEAD, going by HEAD's reflog, or "".
func (m *migration) committedTo(r *repo) (branch string) {
	log := m.byPath[r.GitDir+"/logs/HEAD"]
	if log == nil {
		return ""
	}
	commit, present := lastLogged(m.gitText(log.new)), strings.TrimPrefix(m.startRefs(r)[keyHead], "ref: ")
	for _, f := range m.facts {
		gitDir, key := splitFact(f.path)
		if gitDir != r.Common || !strings.HasPrefix(key, branches) || commit == "" || f.new.Target != commit || f.origin.Same(f.new) {
			continue
		}
		if key == present {
			return key
		} else if branch == "" || f.origin.Exists() { // rather one that it moved than one that it made
			branch = key
		}
	}
	return branch
}

// lastLogged returns the commit that a reflog ends at, or "".
func lastLogged(log []byte) string {
	text := strings.TrimSuffix(string(log), "\n")
	if fields := strings.Fields(text[strings.LastIndexByte(text, '\n')+1:]); len(fields) > 1 && gitdata.IsID(fields[1]) {
		return fields[1]
	}
	return ""
}

// followCommits gives a run that has made commits the files of its own, where the user's later commits have
// changed those. Otherwise it would take these for uncommitted edits if it were continued.
func (m *migration) followCommits() error {
	for _, r := range m.known {
		run, user := m.commitsOf(r)
		if !r.HasWorkTree || run == "" || user == "" || run == user {
			continue
		}
		h := m.historyFor(r)
		changed, _ := h.Changed(user, run) // apply reports a history that cannot be read
		for name, sides := range changed {
			path := fstree.Join(r.WorkTree, name)
			start := m.files.Node(path)
			isFile := sides[0].Mode != gitdata.ModeGitlink && sides[1].Mode != gitdata.ModeGitlink && !start.IsDir()
			if !isFile || m.byPath[path] != nil || m.partOf(path) != "" || m.stage.isHidden(path) || !h.isAsCommitted(start, sides[0]) {
				continue
			}
			if n, err := h.nodeOf(sides[1], start); err == nil {
				c := m.changeAt(path, false, node{})
				c.origin, c.new = n, n
			}
		}
	}
	m.index()
	return nil
}

// commitsOf returns the commits that the run and the user have checked out. They are equal if the user is still where the run began.
func (m *migration) commitsOf(r *repo) (run, user string) {
	user = m.head(r, func(f *change) string { return f.start.Target }).commit
	if m.head(r, originValue).commit == user {
		return user, user
	}
	return m.head(r, runValue).commit, user
}

func originValue(f *change) string { return f.origin.Target }
