package stage

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// historyBudget bounds the bytes inflated to read one repository's objects.
const historyBudget = 32 << 30

// ownBranches begins the names of the branches that Cordon makes. A commit that
// is only on one of those is not one that the user has taken.
const ownBranches = branches + "cordon"

// A history reads one repository's commits, wherever they are: on the host, in the run or in its snapshot.
type history struct {
	*gitdata.Store
	work    *work
	repo    *repo
	closers []func()

	hostRefs gitdata.Facts // empty if the workspace has gone
	accepted []string      // the tips of all that the user has, or had at the snapshot
	trees    map[string]map[string]gitdata.File
	fresh    *freshCommits
}

// historyOf takes the git directory that has the objects. The work's close releases it.
func (w *work) historyOf(common *repo) *history {
	if h := w.history[common.GitDir]; h != nil {
		return h
	}
	h := &history{work: w, repo: common, trees: map[string]map[string]gitdata.File{}}
	dir := fstree.Join(common.GitDir, "objects")
	var folders []gitdata.Folder
	onHost := w.stage.project.Host.Abs(dir)
	for _, path := range append([]string{onHost}, alternates(onHost)...) {
		folder, done := gitdata.DiskFolder(path)
		folders, h.closers = append(folders, folder), append(h.closers, done)
	}
	had, done := w.snapshotObjects(dir)
	h.Store = gitdata.NewStore(common.format, historyBudget, append(folders, w.runObjects(dir), had)...)
	h.closers = append(h.closers, done, h.Close)
	shallow := fstree.Join(common.GitDir, "shallow")
	h.SetShallow(strings.Fields(string(w.small(w.node(shallow))) + " " + string(readSmall(w.stage.project.Host.Abs(shallow)))))
	h.readAccepted()
	if w.history == nil {
		w.history = map[string]*history{}
	}
	w.history[common.GitDir] = h
	return h
}

func (w *work) historyFor(r *repo) *history { return w.historyOf(w.repos[r.Common]) }

// close releases the packs that reading history has opened.
func (w *work) close() {
	if w == nil {
		return
	}
	for _, h := range w.history {
		for _, f := range h.closers {
			f()
		}
	}
	w.history = nil
}

func (h *history) readAccepted() {
	w := h.work
	if root, err := w.stage.project.Host.Open(fstree.Read); err == nil {
		h.hostRefs, _, _ = gitdata.ReadRefs(diskDir{root, h.repo.GitDir}, h.repo.format)
		root.Close()
	}
	all := []gitdata.Facts{h.hostRefs}
	for _, r := range w.known {
		if r.Common == h.repo.GitDir {
			all = append(all, w.startRefs(r))
		}
	}
	for _, refs := range all {
		for key, value := range refs {
			if !strings.HasPrefix(key, ownBranches) {
				h.accepted = append(h.accepted, tipOf(key, value))
			}
		}
	}
	h.accepted = ids(h.accepted)
}

// tipOf returns the object that a fact keeps alive, or "".
func tipOf(key, value string) string {
	if id, isStash := strings.CutPrefix(key, keyStash); isStash && value != "" {
		return id
	} else if strings.HasPrefix(key, keyIndex) || !gitdata.IsID(value) {
		return ""
	}
	return value
}

// tipsOf lists what facts keep alive.
func tipsOf(facts gitdata.Facts) (tips []string) {
	for key, value := range facts {
		tips = append(tips, tipOf(key, value))
	}
	return ids(tips)
}

// ids sorts, and drops repeats and empty strings.
func ids(list []string) []string {
	slices.Sort(list)
	return slices.DeleteFunc(slices.Compact(list), func(id string) bool { return id == "" })
}

// filesOf returns what a commit has at each path.
func (h *history) filesOf(commit string) (files map[string]gitdata.File, err error) {
	if h.trees[commit] == nil {
		files, err = h.Files(commit)
		if err != nil {
			return nil, err
		}
		h.trees[commit] = files
	}
	return h.trees[commit], nil
}

// contains is false if the history cannot be read.
func (h *history) contains(tip, ancestor string) bool {
	if !gitdata.IsID(tip) || !gitdata.IsID(ancestor) {
		return false
	}
	found, err := h.Contains(tip, ancestor)
	return found && err == nil
}

func (w *work) storedObjects(packs []string, find func(name string) node) gitdata.Folder {
	return gitdata.Folder{Packs: packs, Open: func(name string) (gitdata.Blob, error) {
		if n := find(name); n.Readable() {
			return w.store.Get(n.Digest)
		}
		return nil, os.ErrNotExist
	}}
}

func (w *work) snapshotObjects(dir string) (folder gitdata.Folder, done func()) {
	switch {
	case w.partOf(dir) == "":
		return w.storedObjects(w.files.Names(dir+"/pack"), func(name string) node { return w.files.Node(dir + "/" + name) }), func() {}
	case w.Objects != "" && w.partOf(dir) == dir:
		return gitdata.DiskFolder(w.stage.project.Linked(w.Objects).Abs(dir))
	}
	return gitdata.DiskFolder(w.stage.project.Host.Abs(dir))
}

func (w *work) runObjects(dir string) gitdata.Folder {
	var packs []string
	for _, c := range below(w.changes, dir+"/pack") {
		packs = append(packs, fstree.Below(c.path, dir+"/pack"))
	}
	return w.storedObjects(packs, func(name string) node {
		if c := w.byPath[dir+"/"+name]; c != nil {
			return c.new
		}
		return node{}
	})
}

// isAsCommitted reports whether git would find n to be want. It allows for line ends that git converts, and for LFS.
func (h *history) isAsCommitted(n node, want gitdata.File) bool {
	const maxConverted = 64 << 20
	switch {
	case want.ID == "" || want.Mode == gitdata.ModeGitlink:
		return !n.IsLeaf()
	case n.Type == manifest.Link:
		return want.Mode == gitdata.ModeLink && blobID(h.repo.format, []byte(n.Target)) == want.ID
	case !n.Readable() || want.Mode == gitdata.ModeLink || want.Mode&0o100 != n.Mode&0o100:
		return false
	}
	blob, err := h.work.store.Get(n.Digest)
	if err != nil {
		return false
	}
	defer blob.Close()
	id := h.repo.format.NewHash("blob", n.Size)
	if _, err := io.Copy(id, blob); err != nil || hex.EncodeToString(id.Sum(nil)) == want.ID {
		return err == nil
	}
	if data, err := h.work.read(n, maxConverted); err == nil && blobID(h.repo.format, bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))) == want.ID {
		return true
	}
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(blob, 0, n.Size))
	pointer := fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n", sum.Sum(nil), n.Size)
	return err == nil && blobID(h.repo.format, pointer) == want.ID
}

func blobID(format gitdata.Format, data []byte) string {
	id := format.NewHash("blob", int64(len(data)))
	id.Write(data)
	return hex.EncodeToString(id.Sum(nil))
}

// nodeOf returns a commit's file as a node: one of likely if that is as committed, or else the blob as it is.
func (h *history) nodeOf(file gitdata.File, likely ...node) (node, error) {
	if file.ID == "" {
		return node{}, nil
	}
	mode := uint32(0o644)
	for _, n := range likely {
		if h.isAsCommitted(n, file) {
			return n, nil
		} else if n.Type == manifest.File {
			mode = n.Mode &^ 0o111
		}
	}
	var data bytes.Buffer
	if err := h.WriteContent(&data, file.ID); err != nil {
		return node{}, err
	} else if file.Mode == gitdata.ModeLink {
		return node{Type: manifest.Link, Target: data.String()}, nil
	} else if file.Mode&0o100 != 0 {
		mode |= mode & 0o444 >> 2
	}
	return h.work.put(data.Bytes(), mode)
}

// needed checks the objects that facts name, and returns those that the tips in have do not provide.
func (h *history) needed(facts map[string]gitdata.Facts, moreTips, have []string) ([]string, error) {
	tips := slices.Clone(moreTips)
	var blobs []string
	for _, of := range facts {
		tips = append(tips, tipsOf(of)...)
		for key, value := range of {
			if !strings.HasPrefix(key, keyIndex) {
				continue
			}
			// An entry of git add -N names the empty blob, and git fsck wants that to exist.
			if strings.Contains(value, " intent-to-add") && h.Has(blobID(h.repo.format, nil)) {
				blobs = append(blobs, blobID(h.repo.format, nil))
			}
			for _, file := range gitdata.IndexFiles(value) {
				if file.Mode&0o170000 == 0o100000 || file.Mode == gitdata.ModeLink {
					blobs = append(blobs, file.ID)
				}
			}
		}
	}
	blobs, err := h.withoutCommitted(ids(blobs))
	if err != nil {
		return nil, err
	}
	return h.Closure(ids(tips), blobs, have)
}

// withoutCommitted drops the blobs of the user's HEAD, so that staging a large rename does not copy every file again.
func (h *history) withoutCommitted(blobs []string) ([]string, error) {
	const few = 100
	if len(blobs) <= few {
		return blobs, nil
	}
	files, err := h.filesOf(headOf(h.hostRefs[keyHead], func(name string) string { return h.hostRefs[name] }).commit)
	had := map[string]bool{}
	for file := range maps.Values(files) {
		had[file.ID] = true
	}
	return slices.DeleteFunc(blobs, func(id string) bool { return had[id] }), err
}

// freshCommits is what the commits that the user never had do to held paths.
type freshCommits struct {
	held    map[string][]string // by commit, the held paths that it or a new ancestor changes
	touched map[string]bool     // all of those
	err     error               // if they could not all be read
}

// checkoutFor returns the git directory of a repository whose files are in the workspace, if there is one.
func (w *work) checkoutFor(r *repo) *repo {
	if i := slices.IndexFunc(w.known, func(other *repo) bool { return other.Common == r.Common && other.HasWorkTree }); i >= 0 && !r.HasWorkTree {
		return w.known[i]
	}
	return r
}
