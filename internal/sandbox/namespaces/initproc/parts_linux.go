package initproc

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// layersDir is where the layers of parts stay mounted, under a cover. The kernel
// makes an overlay only from mounts in the namespace, and a refresh may need a new one.
const layersDir = "/.cordon/layers"

// A partSet is a Layered mount that is shown only in parts, on stubs in a writable copy.
type partSet struct {
	upper        upper
	copyMount    uint64 // the id of the copy's mount
	lower, layer int    // the roots of Source and Layer
	overlays     []int  // the root of each overlay made of those two
	parts        []*part
}

// A part is a folder or regular file of an overlay, bound onto its stub.
type part struct {
	set      *partSet
	rel      string // from the target
	kind     uint32 // S_IFDIR or S_IFREG
	stubTime unix.StatxTimestamp

	mount    uint64 // the id of its mount, or zero while it is not bound
	overlay  int    // the one of set.overlays that it was bound from
	lowerIno uint64 // of what Source had at rel then, or zero
}

func (p *part) path() string { return p.set.upper.target + "/" + p.rel }

func (b *box) mountParts(s source) error {
	t := &b.tree
	set, err := t.openPartSet(s)
	if err != nil {
		return err
	}
	merged, err := t.mountOverlayOf(set, "work", "")
	if err != nil {
		return &sandbox.Failure{Step: sandbox.StepOverlay, Text: err.Error()}
	}
	t.partSets = append(t.partSets, set)
	for _, rel := range s.Parts {
		if !fs.ValidPath(strings.ToValidUTF8(rel, "?")) || rel == "." {
			return fmt.Errorf("the part %q is not a clean relative path", rel)
		}
		if err := t.addPart(set, rel, merged); err != nil {
			b.Ready.Skipped = append(b.Ready.Skipped, s.Target+"/"+rel+": "+err.Error())
		}
	}
	return nil
}

func (t *tree) openPartSet(s source) (set *partSet, err error) {
	set = &partSet{upper: upper{target: s.Target}, copyMount: t.writable[s.Target]}
	if set.copyMount == 0 {
		return nil, errors.New("its parts have no writable mount to lie in")
	}
	if len(t.partSets) == 0 {
		if err := t.openStore(); err != nil {
			return nil, err
		}
	}
	if err := restrict(s.tree, unix.MOUNT_ATTR_RDONLY); err != nil {
		return nil, err
	}
	if set.lower, err = t.keepInStore(s.tree); err != nil {
		return nil, err
	}
	if set.layer, err = t.keepInStore(s.layer); err != nil {
		return nil, err
	}
	set.upper.dir, err = openBeneath(set.layer, "upper", unix.O_PATH|unix.O_DIRECTORY)
	return set, err
}

// openStore mounts a folder below layersDir and covers that, so that only t.store leads to it.
func (t *tree) openStore() (err error) {
	dir := t.scratchPath()
	if err := unix.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if t.store, err = wire.CloneTree(dir); err != nil {
		return err
	}
	if err := t.attach(t.store, layersDir+"/store"); err != nil {
		return err
	}
	return t.bind(empty, layersDir, unix.MOUNT_ATTR_RDONLY)
}

// newStoreDir makes a mount point in the store, and returns its name there.
func (t *tree) newStoreDir() (string, error) {
	t.serial++
	name := strconv.Itoa(t.serial)
	return name, unix.Mkdirat(t.store, name, 0o700)
}

// keepInStore attaches a detached folder in the store, and returns a new descriptor for it.
func (t *tree) keepInStore(mount int) (int, error) {
	name, err := t.newStoreDir()
	if err != nil {
		return -1, err
	}
	if err := unix.MoveMount(mount, "", t.store, name, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return -1, err
	}
	return openBeneath(t.store, name, unix.O_PATH)
}

// mountOverlayOf mounts an overlay in the store and returns its root. work is a folder of the layer.
func (t *tree) mountOverlayOf(set *partSet, work, moreOptions string) (int, error) {
	name, err := t.newStoreDir()
	if err != nil {
		return -1, err
	}
	// Without volatile, unmounting would sync the whole file system.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s/%s,userxattr,volatile%s",
		fdPath(set.lower), fdPath(set.upper.dir), fdPath(set.layer), work, moreOptions)
	if err := unix.Mount("overlay", fdPath(t.store)+"/"+name, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return -1, fmt.Errorf("mount an overlay: %w", err)
	}
	merged, err := openBeneath(t.store, name, unix.O_PATH)
	if err == nil {
		set.overlays = append(set.overlays, merged)
	}
	return merged, err
}

// addPart keeps even a part that it cannot bind, because a refresh may find it back.
func (t *tree) addPart(set *partSet, rel string, merged int) error {
	p := &part{set: set, rel: rel}
	stub, err := t.locatePart(p)
	if err != nil {
		return fmt.Errorf("it has no stub: %w", err)
	}
	defer stub.close()
	p.kind, p.stubTime = typeOf(stub.info), stub.info.Mtime
	if p.kind != unix.S_IFDIR && p.kind != unix.S_IFREG || stub.isMountPoint() {
		return errors.New("it has no stub")
	}
	set.parts = append(set.parts, p)
	t.partNames[stub.name] = true
	return p.bind(merged, stub)
}

// locatePart returns the entry at a part's path in the copy: the part, or its stub, or whatever is there now.
func (t *tree) locatePart(p *part) (*entry, error) {
	dir, err := openBeneath(t.root, "."+filepath.Dir(p.path()), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	e, err := newEntry(dir, filepath.Base(p.rel))
	if err == nil && e.mount != p.set.copyMount {
		e.close()
		return nil, unix.EBUSY
	}
	return e, err
}

var errPartGone = errors.New("it has vanished, or is another kind of file now")

// bind shows the part as the overlay at merged has it.
func (p *part) bind(merged int, stub *entry) error {
	p.overlay, p.lowerIno = merged, statBeneath(p.set.lower, p.rel).Ino
	fd, err := openBeneath(merged, p.rel, unix.O_PATH)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return errPartGone
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if fileType(fd) != p.kind {
		return errPartGone
	}
	mount, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return p.attach(mount, stub)
}

func (p *part) attach(mount int, stub *entry) (err error) {
	if err := unix.MoveMount(mount, "", stub.dir, stub.name, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	p.mount, err = mountID(mount)
	return err
}

// detach uncovers the stub. What the workload has open in the part stays open.
func (p *part) detach(at *entry) error {
	if err := unix.Unmount(fdPath(at.dir)+"/"+at.name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return err
	}
	p.mount = 0
	return nil
}

// retire detaches the part and has removeStub remove or replace the stub. If that fails, the part comes back.
func (p *part) retire(at *entry, removeStub func() error) error {
	spare, err := unix.OpenTree(at.dir, at.name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(spare)
	if err := p.detach(at); err != nil {
		return err
	}
	if err := removeStub(); err != nil {
		return errors.Join(err, p.attach(spare, at))
	}
	return nil
}

// findParts returns the bound parts that match.
func (t *tree) findParts(matches func(*part) bool) (found []*part) {
	for _, set := range t.partSets {
		for _, p := range set.parts {
			if p.mount != 0 && matches(p) {
				found = append(found, p)
			}
		}
	}
	return found
}

// partWithMount returns the part that is the mount with this id, or nil.
func (t *tree) partWithMount(id uint64) *part {
	found := t.findParts(func(p *part) bool { return p.mount == id })
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

// partAt returns the part that e is, or nil.
func (t *tree) partAt(e *entry) *part {
	if !e.isMountPoint() {
		return nil
	}
	return t.partWithMount(e.info.Mnt_id)
}

// copyOf returns the mount of the copy that a part lies in. Any other mount stands for itself.
func (t *tree) copyOf(mount uint64) uint64 {
	if p := t.partWithMount(mount); p != nil {
		return p.set.copyMount
	}
	return mount
}

func (t *tree) isWritable(mount uint64) bool {
	return slices.ContainsFunc(t.shown, func(m sandbox.Mount) bool { return t.writable[m.Target] == mount })
}

func (t *tree) hasFileParts() bool {
	return slices.ContainsFunc(t.partSets, func(set *partSet) bool {
		return slices.ContainsFunc(set.parts, func(p *part) bool { return p.kind == unix.S_IFREG })
	})
}

// isFixed reports whether path must stay where it is, because a mask lies at the
// end of it or a mount lies inside. path must have no part inside.
func (t *tree) isFixed(path string) bool { return t.pinned[path] || wire.HasMountInside(path) }
