package fstree

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Attrs is what a file has beside its content and permissions: its owner, and
// its extended attributes, which hold its ACL.
type Attrs struct {
	UID, GID uint32
	Extended map[string][]byte
}

// withPath calls f with a name for rel that leads through no folder of the tree.
func (r *Root) withPath(op, rel string, f func(path string) error) error {
	return r.Do(op, rel, func(dir int, name string) error { return f("/proc/self/fd/" + strconv.Itoa(dir) + "/" + name) })
}

// Attrs reads the attributes of rel, without following a link.
func (r *Root) Attrs(rel string) (Attrs, error) {
	st, err := r.Lstat(rel)
	if err != nil {
		return Attrs{}, err
	}
	attrs := Attrs{UID: st.Uid, GID: st.Gid}
	err = r.withPath("read attributes of", rel, func(path string) error {
		list, _ := sized(func(buf []byte) (int, error) { return unix.Llistxattr(path, buf) }) // many filesystems have none
		for name := range strings.SplitSeq(string(list), "\x00") {
			// Capabilities and signatures vouch for the old content, and a write would drop them too.
			if name == "" || name == "security.capability" || name == "security.ima" || name == "security.evm" {
				continue
			}
			value, err := sized(func(buf []byte) (int, error) { return unix.Lgetxattr(path, name, buf) })
			if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EACCES) {
				continue
			}
			if err != nil {
				return err
			}
			if attrs.Extended == nil {
				attrs.Extended = map[string][]byte{}
			}
			attrs.Extended[name] = value
		}
		return nil
	})
	return attrs, err
}

// sized calls get once for the size of its answer, and again for the answer.
func sized(get func([]byte) (int, error)) ([]byte, error) {
	size, err := get(nil)
	if size <= 0 {
		return nil, err
	}
	buf := make([]byte, size)
	size, err = get(buf)
	return buf[:max(size, 0)], err
}

const accessACL, defaultACL = "system.posix_acl_access", "system.posix_acl_default"

// SetAttrs gives a new file these attributes, in place of an ACL that it has
// inherited. It passes over a label that the caller may not set.
func (r *Root) SetAttrs(rel string, attrs Attrs) error {
	if err := r.Chown(rel, attrs.UID, attrs.GID); err != nil {
		return err
	}
	return r.withPath("set attributes of", rel, func(path string) error {
		_, _ = unix.Lremovexattr(path, accessACL), unix.Lremovexattr(path, defaultACL) // there is rarely one
		// Backwards, so that the ACL, which may take away the right to write, comes after the user's own.
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(attrs.Extended))) {
			err := unix.Lsetxattr(path, name, attrs.Extended[name], 0)
			if err != nil && (!strings.HasPrefix(name, "security.") || errors.Is(err, unix.ENOSPC)) {
				return err
			}
		}
		return nil
	})
}

// ClearAttrs removes the extended attributes of rel that the caller may remove.
func (r *Root) ClearAttrs(rel string) error {
	return r.withPath("clear attributes of", rel, func(path string) error {
		list, _ := sized(func(buf []byte) (int, error) { return unix.Llistxattr(path, buf) })
		for name := range strings.SplitSeq(string(list), "\x00") {
			if name != "" && !strings.HasPrefix(name, "security.") {
				_ = unix.Lremovexattr(path, name)
			}
		}
		return nil
	})
}

// Chown gives rel away, as far as the caller is allowed to.
func (r *Root) Chown(rel string, uid, gid uint32) error {
	if uid == r.uid && int(gid) == os.Getegid() {
		return nil
	}
	owner := int(uid)
	if r.uid != 0 {
		owner = -1
	}
	err := r.Do("change owner of", rel, func(dir int, name string) error {
		return unix.Fchownat(dir, name, owner, int(gid), unix.AT_SYMLINK_NOFOLLOW)
	})
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// IsOpaque reports whether a folder of an overlay's upper layer hides what lies beneath it.
func (r *Root) IsOpaque(path string) (bool, error) {
	fd, err := r.OpenDir(path)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	var value [8]byte
	n, err := unix.Fgetxattr(fd, "user.overlay.opaque", value[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil
	}
	return n == 1 && value[0] == 'y', r.Fail("read attributes of", path, err)
}

// IsWhiteoutFile reports whether an empty file of an overlay's upper layer stands for a deletion.
func (r *Root) IsWhiteoutFile(rel string) bool {
	f, err := r.Open(rel)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = unix.Fgetxattr(int(f.Fd()), "user.overlay.whiteout", nil)
	return err == nil
}
