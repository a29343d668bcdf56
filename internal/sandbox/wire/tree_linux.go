package wire

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// CloneTree returns a detached copy of the mounts at path. The supervisor has
// checked a path without links, so a link that has appeared since is an error.
func CloneTree(path string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	return unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
}

// HasMountInside reports whether something is mounted below dir.
func HasMountInside(dir string) bool {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	prefix := strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`).Replace(dir) + "/"
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 && strings.HasPrefix(fields[4], prefix) {
			return true
		}
	}
	return false
}
