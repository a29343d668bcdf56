package stage

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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

// whyCopy says why host cannot be staged by an overlay kept in state, or returns "".
func whyCopy(host string, st *unix.Stat_t, state string, o Options) (string, error) {
	if o.Copy {
		return "a copy was asked for", nil
	}
	if int(st.Uid) != os.Geteuid() || int(st.Gid) != os.Getegid() {
		return fmt.Sprintf("%q belongs to %d:%d, not to %d:%d", host, st.Uid, st.Gid, os.Geteuid(), os.Getegid()), nil
	}
	if why, err := whyNoUpper(state); why != "" || err != nil {
		return why, err
	}
	mounts, err := mountsBelow(host)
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
	if _, err := unix.Getxattr(state, opaqueAttr, nil); errors.Is(err, unix.EOPNOTSUPP) {
		return "the state folder's filesystem has no extended attributes, which an overlay needs", nil
	}
	return "", nil
}

// mountsBelow returns the mount points strictly inside dir.
func mountsBelow(dir string) ([]string, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("list mounts: %w", err)
	}
	var mounts []string
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(line, " ", 6)
		if len(fields) < 6 {
			continue
		}
		point := fields[4]
		if strings.Contains(point, `\`) {
			point = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(point)
		}
		if point != dir && inside(point, dir) {
			mounts = append(mounts, point)
		}
	}
	return mounts, nil
}

// ForeignGroup searches, for at most budget, for a file or folder of another
// owner or group that the caller could write natively. An overlay cannot
// write those, so finding one is a reason to stage by copy. The path is absolute.
func ForeignGroup(workspace string, budget time.Duration) (path string, found bool) {
	deadline := time.Now().Add(budget)
	root, err := fstree.Open(workspace+"/.", 0)
	if err != nil {
		return "", false
	}
	defer root.Close()
	uid, gid := os.Geteuid(), os.Getegid()
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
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
