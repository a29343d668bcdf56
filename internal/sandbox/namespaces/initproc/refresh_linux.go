package initproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// refresh has the staged overlays show what has changed in their layers.
func (t *tree) refresh() error {
	var errs []error
	for _, u := range t.uppers {
		if u.needed {
			errs = append(errs, dropNames(u.merged))
		}
	}
	for _, set := range t.partSets {
		for _, merged := range set.overlays {
			errs = append(errs, dropNames(merged))
		}
		t.forgetUnmounted(set)
	}
	for _, set := range t.partSets {
		errs = append(errs, t.rebindStale(set))
	}
	return errors.Join(errs...)
}

// dropNames reconfigures an overlay with no change, which makes the kernel
// drop the names that it has looked up there and that nobody has open.
func dropNames(merged int) error {
	context, err := unix.Fspick(merged, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(context)
	return unix.FsconfigReconfigure(context)
}

// forgetUnmounted notices the parts that the kernel has detached because their stubs were
// removed from outside. It must precede any new mount, which may get the id of one of them.
func (t *tree) forgetUnmounted(set *partSet) {
	for _, p := range set.parts {
		if statBeneath(t.root, "."+p.path()).Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
			p.mount = 0
		}
	}
}

// rebindStale binds anew the parts whose top has been replaced in a layer.
//
// An overlay never looks up again a name that is in use, as a part's own is. So these
// come from a new overlay of the same layers. Two overlays must not both copy up one
// folder, and so parts below the same top folder go to the new one together.
func (t *tree) rebindStale(set *partSet) error {
	top := func(p *part) string { return strings.SplitN(p.rel, "/", 2)[0] }
	stale := map[string]bool{}
	for _, p := range set.parts {
		if p.isStale() && t.mayRebind(p) {
			stale[top(p)] = true
		}
	}
	if len(stale) == 0 {
		return nil
	}
	work, err := os.MkdirTemp(fdPath(set.layer)+"/work", "refresh")
	if err != nil {
		return err
	}
	merged, err := t.mountOverlayOf(set, "work/"+filepath.Base(work), ",index=off") // an index would forbid sharing the upper layer
	if err != nil {
		return err
	}
	for _, p := range set.parts {
		if !stale[top(p)] || !t.mayRebind(p) {
			continue
		}
		if err := t.rebind(p, merged); err != nil && !errors.Is(err, errPartGone) {
			return fmt.Errorf("show %s: %w", p.path(), err)
		}
	}
	return nil
}

// isStale reports whether a new overlay would have another file or folder at the part's path.
func (p *part) isStale() bool {
	if p.mount == 0 {
		return typeOf(p.set.statLayers(p.rel)) == p.kind
	}
	if statBeneath(p.set.lower, p.rel).Ino != p.lowerIno {
		return true
	}
	// An overlay has inode numbers of its own, but passes on the times of the file that it uses.
	for path := p.rel; path != "."; path = filepath.Dir(path) {
		shown, real := statBeneath(p.overlay, path), p.set.statLayers(path)
		if shown.Ctime != real.Ctime || shown.Btime != real.Btime {
			return true
		}
	}
	return false
}

// statLayers describes path in the highest layer that has it.
func (set *partSet) statLayers(path string) unix.Statx_t {
	if info := statBeneath(set.upper.dir, path); info.Mode != 0 {
		return info
	}
	return statBeneath(set.lower, path)
}

// mayRebind reports whether the part's place has the part with no mask in it, or its untouched stub.
func (t *tree) mayRebind(p *part) bool {
	at, err := t.locatePart(p)
	if err != nil {
		return false
	}
	defer at.close()
	if at.isMountPoint() {
		return at.info.Mnt_id == p.mount && !t.isFixed(p.path())
	}
	if typeOf(at.info) != p.kind || at.info.Mtime != p.stubTime || t.pinned[p.path()] {
		return false
	}
	return at.isDir() && at.checkEmpty() == nil || !at.isDir() && at.info.Size == 0
}

func (t *tree) rebind(p *part, merged int) error {
	at, err := t.locatePart(p)
	if err != nil {
		return err
	}
	defer at.close()
	if p.mount != 0 {
		if err := p.detach(at); err != nil {
			return err
		}
	}
	return p.bind(merged, at)
}
