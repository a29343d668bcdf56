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
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// historyBudget bounds the bytes inflated to read one repository's objects.
const historyBudget = 32 << 30

// OwnBranches begins the names of the branches that Cordon makes. A commit that
// is only on one of those is not one that the user has taken.
const OwnBranches = Branches + "cordon"

// A History reads one repository's commits, wherever they are: on the host, in the run or in its snapshot.
type History struct {
	*gitdata.Store
	Work    *Changeset
	Repo    *Repo
	closers []func()

	HostRefs gitstate.Facts // empty if the workspace has gone
	Accepted []string       // the tips of all that the user has, or had at the snapshot
	trees    map[string]map[string]gitdata.File
	Fresh    *FreshCommits
}

// HistoryOf takes the git directory that has the objects. The work's close releases it.
func (w *Changeset) HistoryOf(common *Repo) *History {
	if h := w.Histories[common.GitDir]; h != nil {
		return h
	}
	h := &History{Work: w, Repo: common, trees: map[string]map[string]gitdata.File{}}
	dir := fstree.Join(common.GitDir, "objects")
	var folders []gitdata.Folder
	onHost := w.Of.Project.Host.Abs(dir)
	for _, path := range append([]string{onHost}, workspace.Alternates(onHost)...) {
		folder, done := gitdata.DiskFolder(path)
		folders, h.closers = append(folders, folder), append(h.closers, done)
	}
	had, done := w.SnapshotObjects(dir)
	h.Store = gitdata.NewStore(common.Format, historyBudget, append(folders, w.RunObjects(dir), had)...)
	h.closers = append(h.closers, done, h.Close)
	shallow := fstree.Join(common.GitDir, "shallow")
	h.SetShallow(strings.Fields(string(w.Small(w.NodeAt(shallow))) + " " + string(workspace.ReadSmall(w.Of.Project.Host.Abs(shallow)))))
	h.readAccepted()
	if w.Histories == nil {
		w.Histories = map[string]*History{}
	}
	w.Histories[common.GitDir] = h
	return h
}

// HistoryFor returns the history of the repository that a checkout belongs to.
func (w *Changeset) HistoryFor(r *Repo) *History { return w.HistoryOf(w.ReposByDir[r.Common]) }

// Close releases the packs that reading history has opened.
func (w *Changeset) Close() {
	if w == nil {
		return
	}
	for _, h := range w.Histories {
		for _, f := range h.closers {
			f()
		}
	}
	w.Histories = nil
}

func (h *History) readAccepted() {
	w := h.Work
	if root, err := w.Of.Project.Host.Open(fstree.Read); err == nil {
		h.HostRefs, _, _ = gitstate.ReadRefs(DiskDir{root, h.Repo.GitDir}, h.Repo.Format)
		root.Close()
	}
	all := []gitstate.Facts{h.HostRefs}
	for _, r := range w.Known {
		if r.Common == h.Repo.GitDir {
			all = append(all, w.StartRefs(r))
		}
	}
	for _, refs := range all {
		for key, value := range refs {
			if !strings.HasPrefix(key, OwnBranches) {
				h.Accepted = append(h.Accepted, TipOf(key, value))
			}
		}
	}
	h.Accepted = Ids(h.Accepted)
}

// TipOf returns the object that a fact keeps alive, or "".
func TipOf(key, value string) string {
	if id, isStash := strings.CutPrefix(key, KeyStash); isStash && value != "" {
		return id
	} else if strings.HasPrefix(key, KeyIndex) || !gitdata.IsID(value) {
		return ""
	}
	return value
}

// TipsOf lists what facts keep alive.
func TipsOf(facts gitstate.Facts) (tips []string) {
	for key, value := range facts {
		tips = append(tips, TipOf(key, value))
	}
	return Ids(tips)
}

// Ids sorts, and drops repeats and empty strings.
func Ids(list []string) []string {
	slices.Sort(list)
	return slices.DeleteFunc(slices.Compact(list), func(id string) bool { return id == "" })
}

// FilesOf returns what a commit has at each path.
func (h *History) FilesOf(commit string) (files map[string]gitdata.File, err error) {
	if h.trees[commit] == nil {
		files, err = h.Files(commit)
		if err != nil {
			return nil, err
		}
		h.trees[commit] = files
	}
	return h.trees[commit], nil
}

// IsAncestor is false if the history cannot be read.
func (h *History) IsAncestor(tip, ancestor string) bool {
	if !gitdata.IsID(tip) || !gitdata.IsID(ancestor) {
		return false
	}
	found, err := h.Contains(tip, ancestor)
	return found && err == nil
}

func (w *Changeset) storedObjects(packs []string, find func(name string) Node) gitdata.Folder {
	return gitdata.Folder{Packs: packs, Open: func(name string) (gitdata.Blob, error) {
		if n := find(name); n.Readable() {
			return w.Store.Get(n.Digest)
		}
		return nil, os.ErrNotExist
	}}
}

// SnapshotObjects opens an objects directory as the run first saw it.
func (w *Changeset) SnapshotObjects(dir string) (folder gitdata.Folder, done func()) {
	switch {
	case w.PartOf(dir) == "":
		return w.storedObjects(w.Files.Names(dir+"/pack"), func(name string) Node { return w.Files.Node(dir + "/" + name) }), func() {}
	case w.Objects != "" && w.PartOf(dir) == dir:
		return gitdata.DiskFolder(w.Of.Project.Linked(w.Objects).Abs(dir))
	}
	return gitdata.DiskFolder(w.Of.Project.Host.Abs(dir))
}

// RunObjects opens the objects that the run added to a directory.
func (w *Changeset) RunObjects(dir string) gitdata.Folder {
	var packs []string
	for _, c := range Below(w.Paths, dir+"/pack") {
		packs = append(packs, fstree.Below(c.Path, dir+"/pack"))
	}
	return w.storedObjects(packs, func(name string) Node {
		if c := w.ByPath[dir+"/"+name]; c != nil {
			return c.New
		}
		return Node{}
	})
}

// IsAsCommitted reports whether git would find n to be want. It allows for line ends that git converts, and for LFS.
func (h *History) IsAsCommitted(n Node, want gitdata.File) bool {
	const maxConverted = 64 << 20
	switch {
	case want.ID == "" || want.Mode == gitdata.ModeGitlink:
		return !n.IsLeaf()
	case n.Type == manifest.Link:
		return want.Mode == gitdata.ModeLink && BlobID(h.Repo.Format, []byte(n.Target)) == want.ID
	case !n.Readable() || want.Mode == gitdata.ModeLink || want.Mode&0o100 != n.Mode&0o100:
		return false
	}
	blob, err := h.Work.Store.Get(n.Digest)
	if err != nil {
		return false
	}
	defer blob.Close()
	id := h.Repo.Format.NewHash("blob", n.Size)
	if _, err := io.Copy(id, blob); err != nil || hex.EncodeToString(id.Sum(nil)) == want.ID {
		return err == nil
	}
	if data, err := h.Work.Read(n, maxConverted); err == nil && BlobID(h.Repo.Format, bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))) == want.ID {
		return true
	}
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(blob, 0, n.Size))
	pointer := fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n", sum.Sum(nil), n.Size)
	return err == nil && BlobID(h.Repo.Format, pointer) == want.ID
}

// BlobID returns git's id for a file's content.
func BlobID(format gitdata.Format, data []byte) string {
	id := format.NewHash("blob", int64(len(data)))
	id.Write(data)
	return hex.EncodeToString(id.Sum(nil))
}

// NodeOf returns a commit's file as a node: one of likely if that is as committed, or else the blob as it is.
func (h *History) NodeOf(file gitdata.File, likely ...Node) (Node, error) {
	if file.ID == "" {
		return Node{}, nil
	}
	mode := uint32(0o644)
	for _, n := range likely {
		if h.IsAsCommitted(n, file) {
			return n, nil
		} else if n.Type == manifest.File {
			mode = n.Mode &^ 0o111
		}
	}
	var data bytes.Buffer
	if err := h.WriteContent(&data, file.ID); err != nil {
		return Node{}, err
	} else if file.Mode == gitdata.ModeLink {
		return Node{Type: manifest.Link, Target: data.String()}, nil
	} else if file.Mode&0o100 != 0 {
		mode |= mode & 0o444 >> 2
	}
	return h.Work.Put(data.Bytes(), mode)
}

// Needed checks the objects that facts name, and returns those that the tips in have do not provide.
func (h *History) Needed(facts map[string]gitstate.Facts, moreTips, have []string) ([]string, error) {
	tips := slices.Clone(moreTips)
	var blobs []string
	for _, of := range facts {
		tips = append(tips, TipsOf(of)...)
		for key, value := range of {
			if !strings.HasPrefix(key, KeyIndex) {
				continue
			}
			// An entry of git add -N names the empty blob, and git fsck wants that to exist.
			if strings.Contains(value, " intent-to-add") && h.Has(BlobID(h.Repo.Format, nil)) {
				blobs = append(blobs, BlobID(h.Repo.Format, nil))
			}
			for _, file := range gitstate.IndexFiles(value) {
				if file.Mode&0o170000 == 0o100000 || file.Mode == gitdata.ModeLink {
					blobs = append(blobs, file.ID)
				}
			}
		}
	}
	blobs, err := h.withoutCommitted(Ids(blobs))
	if err != nil {
		return nil, err
	}
	return h.Closure(Ids(tips), blobs, have)
}

// withoutCommitted drops the blobs of the user's HEAD, so that staging a large rename does not copy every file again.
func (h *History) withoutCommitted(blobs []string) ([]string, error) {
	const few = 100
	if len(blobs) <= few {
		return blobs, nil
	}
	files, err := h.FilesOf(HeadOf(h.HostRefs[KeyHead], func(name string) string { return h.HostRefs[name] }).Commit)
	had := map[string]bool{}
	for file := range maps.Values(files) {
		had[file.ID] = true
	}
	return slices.DeleteFunc(blobs, func(id string) bool { return had[id] }), err
}

// FreshCommits is what the commits that the user never had do to held paths.
type FreshCommits struct {
	Held    map[string][]string // by commit, the held paths that it or a new ancestor changes
	Touched map[string]bool     // all of those
	Err     error               // if they could not all be read
}

// CheckoutFor returns the git directory of a repository whose files are in the workspace, if there is one.
func (w *Changeset) CheckoutFor(r *Repo) *Repo {
	if i := slices.IndexFunc(w.Known, func(other *Repo) bool { return other.Common == r.Common && other.HasWorkTree }); i >= 0 && !r.HasWorkTree {
		return w.Known[i]
	}
	return r
}
