package stored

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
)

// addFacts restates by their meaning the changes to the files that hold git's state.
func (m *migration) addFacts() error {
	for _, r := range m.Known {
		for _, move := range m.refMoves(r) {
			m.addRef(r, move)
		}
	}
	// After all refs, as a worktree's HEAD names a branch of another directory.
	for _, r := range m.Known {
		if err := m.addReftable(r); err != nil {
			return err
		}
		m.addHead(r)
		m.addStash(r)
		if err := m.addIndex(r); err != nil {
			return err
		}
	}
	m.Index()
	m.Classify()
	return nil
}

// setFact lists a fact, with the value that the run began from and the one that it has.
func (m *migration) setFact(r *stage.Repo, key, origin, run string) *stage.Entry {
	f := m.ChangeAt(stage.FactPath(r.GitDir, key), true, stage.Node{})
	f.Origin, f.New = stage.ValueNode(origin), stage.ValueNode(run)
	return f
}

func (m *migration) recordOf(f *stage.Entry) *stage.AppliedPath {
	done := stage.RecordOf(m.records, f.Path, true)
	done.Start, done.From = f.Start, f.Origin
	return done
}

// tookFact notes that an apply gave the host the value now in place of was.
func (m *migration) tookFact(f *stage.Entry, was, now string) {
	done := m.recordOf(f)
	done.Took, done.Run, done.Was, done.Now = true, stage.ValueNode(now), stage.ValueNode(was), stage.ValueNode(now)
}

func (m *migration) gitText(n stage.Node) []byte {
	data, _ := m.Read(n, gitstate.MaxIndexSize)
	return data
}

// refMoves returns the moves that the old manifest has, and those of ref files that it held or had not seen.
func (m *migration) refMoves(r *stage.Repo) map[string]format1.RefMove {
	moves := map[string]format1.RefMove{}
	for _, move := range m.old.Manifest.Refs {
		if pathOf(move.Repo) == r.GitDir && move.Update.Name != "refs/stash" {
			moves[move.Update.Name] = move
		}
	}
	packedPath := r.GitDir + "/packed-refs"
	before, _ := gitdata.ParsePackedRefs(m.gitText(m.Files.Node(packedPath)))
	after, _ := gitdata.ParsePackedRefs(m.gitText(m.NodeAt(packedPath)))
	names, repacked := m.unlistedRefs(r), isUnlistedRef(m.entries[packedPath])
	if repacked {
		names = slices.Concat(names, stage.KeysOf(moves), slices.DeleteFunc(stage.Union(stage.KeysOf(before), stage.KeysOf(after)), func(name string) bool { return before[name] == after[name] }))
	}
	for _, name := range stage.Union(names, nil) {
		path := fstree.Join(r.GitDir, name)
		move, listed := moves[name]
		if !listed {
			move.Update.Name, move.Update.Old = name, m.StartRefs(r)[name]
			move.Host, move.Stale = move.Update.Old, repacked && m.entries[packedPath].Stale != ""
		}
		loose, valid := gitdata.ParseRef(m.gitText(m.NodeAt(path)))
		if name == "refs/stash" || m.NodeAt(path).IsLeaf() && !valid || listed && m.entries[path] == nil && loose != "" {
			continue
		}
		move.Update.New = cmp.Or(loose, after[name])
		if done := m.records[path]; !listed && done != nil && done.Undoable() {
			was, _ := gitdata.ParseRef(m.gitText(done.Was))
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

func (m *migration) unlistedRefs(r *stage.Repo) (names []string) {
	for _, c := range stage.Below(m.Paths, r.GitDir) {
		name := fstree.Below(c.Path, r.GitDir)
		isRef := name == stage.KeyHead || strings.HasPrefix(name, "refs/") && !strings.HasSuffix(name, ".lock")
		if c.Repo == r && isRef && (c.New.IsLeaf() || c.Origin.IsLeaf()) && isUnlistedRef(m.entries[c.Path]) {
			names = append(names, name)
		}
	}
	return names
}

func (m *migration) addRef(r *stage.Repo, move format1.RefMove) {
	u := move.Update
	e := m.entries[fstree.Join(r.GitDir, u.Name)]
	carrier := cmp.Or(e, m.entries[r.GitDir+"/packed-refs"])
	taken, origin := move.Host != u.Old, u.Old
	stale := !taken && (move.Stale || carrier != nil && carrier.Stale != "")
	if stale && u.Name != stage.KeyHead {
		origin = m.refOrigin(r, u.Name, u.Old, u.New)
	}
	f := m.setFact(r, u.Name, origin, u.New)
	if origin == "" && u.New == "" && u.Old != "" {
		f.Origin, f.New, f.Skip = f.Start, f.Start, "the run deleted it, but you may have moved it meanwhile"
	}
	if taken {
		m.tookFact(f, u.Old, move.Host)
	}
	switch {
	case move.Landed != "":
		done := m.recordOf(f)
		done.Rode, done.Rider = true, stage.ValueNode(move.LandedAt)
		// Undo removes that branch, unless the user has made it their own.
		if m.StartRefs(r)[move.Landed] == move.LandedAt {
			m.recordOf(m.ChangeAt(stage.FactPath(r.GitDir, move.Landed), true, stage.Node{})).Now = stage.ValueNode(move.LandedAt)
		}
	case move.Left && carrier != nil && !carrier.Pending():
		done := m.recordOf(f)
		done.Rode, done.Rider = true, f.New
	}
}

// refOrigin returns where the run found a ref that the user may have moved since, or "" if that cannot be told.
func (m *migration) refOrigin(r *stage.Repo, name, host, run string) string {
	log := r.GitDir + "/logs/" + name
	if c := m.ByPath[log]; c != nil && c.New.Exists() {
		users := string(m.gitText(c.Start))
		for line := range strings.Lines(string(m.gitText(c.New))) {
			from, _, _ := strings.Cut(line, " ")
			if strings.Contains(users, line) {
				continue
			} else if m.HistoryFor(r).Has(from) {
				return from
			}
			break
		}
	}
	if !gitdata.IsID(host) || !gitdata.IsID(run) || !strings.HasPrefix(name, stage.Branches) && !strings.HasPrefix(name, "refs/remotes/") {
		return ""
	}
	shared, _ := m.HistoryFor(r).MergeBase(host, run)
	if shared == run { // the run may have taken commits off it, or the user added some
		return ""
	}
	return shared
}

// addHead keeps the run on the branch that it committed to, whichever the user is on now.
func (m *migration) addHead(r *stage.Repo) {
	if m.ByPath[stage.FactPath(r.GitDir, stage.KeyHead)] == nil {
		if branch := m.committedTo(r); branch != "" {
			m.setFact(r, stage.KeyHead, "ref: "+branch, "ref: "+branch)
		}
	}
	// Undo moves a branch that is checked out only if it knows that the apply found it so.
	run := m.Head(r, stage.RunValue)
	moved := m.records[stage.FactPath(r.Common, run.Branch)]
	if moved == nil || !moved.Undoable() || m.ByPath[r.GitDir+"/logs/HEAD"] == nil && m.ByPath[r.GitDir+"/index"] == nil {
		return
	}
	done := m.recordOf(m.ChangeAt(stage.FactPath(r.GitDir, stage.KeyHead), true, stage.Node{}))
	done.Watched = true
	if !done.Undoable() {
		done.Was, done.Now = stage.ValueNode(run.Value()), stage.ValueNode(run.Value())
	}
}

// committedTo returns the branch that the run moved along with HEAD, going by HEAD's reflog, or "".
func (m *migration) committedTo(r *stage.Repo) (branch string) {
	log := m.ByPath[r.GitDir+"/logs/HEAD"]
	if log == nil {
		return ""
	}
	commit, present := lastLogged(m.gitText(log.New)), strings.TrimPrefix(m.StartRefs(r)[stage.KeyHead], "ref: ")
	for _, f := range m.GitFacts {
		gitDir, key := stage.SplitFact(f.Path)
		if gitDir != r.Common || !strings.HasPrefix(key, stage.Branches) || commit == "" || f.New.Target != commit || f.Origin.Same(f.New) {
			continue
		}
		if key == present {
			return key
		} else if branch == "" || f.Origin.Exists() { // rather one that it moved than one that it made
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
	for _, r := range m.Known {
		run, user := m.commitsOf(r)
		if !r.HasWorkTree || run == "" || user == "" || run == user {
			continue
		}
		h := m.HistoryFor(r)
		changed, _ := h.Changed(user, run) // apply reports a history that cannot be read
		for name, sides := range changed {
			path := fstree.Join(r.WorkTree, name)
			start := m.Files.Node(path)
			isFile := sides[0].Mode != gitdata.ModeGitlink && sides[1].Mode != gitdata.ModeGitlink && !start.IsDir()
			if !isFile || m.ByPath[path] != nil || m.PartOf(path) != "" || m.stage.IsHidden(path) || !h.IsAsCommitted(start, sides[0]) {
				continue
			}
			if n, err := h.NodeOf(sides[1], start); err == nil {
				c := m.ChangeAt(path, false, stage.Node{})
				c.Origin, c.New = n, n
			}
		}
	}
	m.Index()
	return nil
}

// commitsOf returns the commits that the run and the user have checked out. They are equal if the user is still where the run began.
func (m *migration) commitsOf(r *stage.Repo) (run, user string) {
	user = m.Head(r, func(f *stage.Entry) string { return f.Start.Target }).Commit
	if m.Head(r, originValue).Commit == user {
		return user, user
	}
	return m.Head(r, stage.RunValue).Commit, user
}

func originValue(f *stage.Entry) string { return f.Origin.Target }
