package stage

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// noUpper lists the filesystems that cannot hold an overlay's upper layer.
var noUpper = [...]struct {
	magic uint32
	name  string
}{
	{unix.OVERLAYFS_SUPER_MAGIC, "overlayfs"},
	{unix.NFS_SUPER_MAGIC, "NFS"},
	{unix.CIFS_SUPER_MAGIC, "CIFS"},
	{unix.SMB2_SUPER_MAGIC, "SMB"},
	{unix.V9FS_MAGIC, "9p"},
	{unix.CEPH_SUPER_MAGIC, "Ceph"},
	{unix.FUSE_SUPER_MAGIC, "FUSE"},
	{unix.ECRYPTFS_SUPER_MAGIC, "eCryptfs"},
	{unix.MSDOS_SUPER_MAGIC, "FAT"},
	{unix.EXFAT_SUPER_MAGIC, "exFAT"},
}

// whyCopy says why the large folders of host cannot show through an overlay kept in state, or returns "".
func whyCopy(host, state string, o Options) (string, error) {
	if o.Copy {
		return "a copy was asked for", nil
	}
	var st unix.Stat_t
	if err := unix.Stat(host, &st); err != nil {
		return "", fmt.Errorf("stat %q: %w", host, err)
	}
	if int(st.Uid) != os.Geteuid() || int(st.Gid) != os.Getegid() {
		return fmt.Sprintf("%q belongs to %d:%d, not to %d:%d", host, st.Uid, st.Gid, os.Geteuid(), os.Getegid()), nil
	}
	if why, err := whyNoUpper(state); why != "" || err != nil {
		return why, err
	}
	mounts, err := fstree.MountsBelow(host)
	if err != nil {
		return "", err
	}
	if len(mounts) > 0 {
		return fmt.Sprintf("a filesystem is mounted at %q", mounts[0]), nil
	}
	if o.CanOverlay != nil {
		if ok, why := o.CanOverlay(host); !ok {
			return cmp.Or(why, "an overlay cannot be mounted here"), nil
		}
	}
	return "", nil
}

func whyNoUpper(state string) (string, error) {
	var info unix.Statfs_t
	if err := unix.Statfs(state, &info); err != nil {
		return "", fmt.Errorf("examine the filesystem of %q: %w", state, err)
	}
	for _, row := range noUpper {
		if uint32(info.Type) == row.magic {
			return "the state folder is on " + row.name + ", which cannot hold an overlay", nil
		}
	}
	if _, err := unix.Getxattr(state, "user.overlay.opaque", nil); errors.Is(err, unix.EOPNOTSUPP) {
		return "the state folder's filesystem has no extended attributes, which an overlay needs", nil
	}
	return "", nil
}

// ForeignGroup searches what was not copied, for at most budget, for a file or folder
// of another owner or group that the caller could write natively. An overlay cannot
// write those, so finding one is a reason to stage by copy. The path is absolute.
func (s *Stage) ForeignGroup(budget time.Duration) (path string, found bool) {
	deadline, workspace := time.Now().Add(budget), s.Rec.Workspace
	if s.View == nil {
		return "", false
	}
	parts := s.View.Files.Parts()
	root, err := fstree.Open(workspace+"/.", 0)
	if err != nil {
		return "", false
	}
	defer root.Close()
	uid, gid := os.Geteuid(), os.Getegid()
	for queue := parts; len(queue) > 0; queue = queue[1:] {
		entries, _ := root.List(queue[0]) // a folder we cannot list is not one we could write
		for _, e := range entries {
			if time.Now().After(deadline) {
				return "", false
			}
			rel := fstree.Join(queue[0], e.Name)
			st, err := root.Lstat(rel)
			if err == nil && !e.Link && (int(st.Uid) != uid || int(st.Gid) != gid) && root.Can(rel, unix.W_OK) {
				return filepath.Join(workspace, rel), true
			}
			if e.Dir {
				queue = append(queue, rel)
			}
		}
	}
	return "", false
}
