package limits

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/machine"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	cgroupPrefix = "cordon-"
)

// cgroups are the groups made for one sandbox. No existing group is changed.
type cgroups struct {
	made   map[string]string // by parent
	used   []string
	fenced bool // processes join a group below each of those
}

// limitMemory leaves no swap to spill into, where swap is accounted for.
func (c *cgroups) limitMemory(bytes int64) (mechanism string, err error) {
	dir, unified, err := c.group("memory")
	if err != nil {
		return "", err
	}
	size := strconv.FormatInt(bytes, 10)
	mechanism, limit, swap, swapSize := "cgroup v1", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", size
	if unified {
		mechanism, limit, swap, swapSize = "cgroup v2", "memory.max", "memory.swap.max", "0"
	}
	if err := c.set(dir, limit, size); err != nil {
		return "", err
	}
	if err := c.set(dir, swap, swapSize); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	return mechanism + " " + limit, nil
}

func (c *cgroups) limitProcesses(count int) (mechanism string, err error) {
	dir, unified, err := c.group("pids")
	if err != nil {
		return "", err
	}
	mechanism = "cgroup v1 pids.max"
	if unified {
		mechanism = "cgroup v2 pids.max"
	}
	return mechanism, c.set(dir, "pids.max", strconv.Itoa(count))
}

func (c *cgroups) limitCPU(thousandths int) (mechanism string, err error) {
	dir, unified, err := c.group("cpu")
	if err != nil {
		return "", err
	}
	const period = 100_000 // microseconds, which is the default
	quota := strconv.Itoa(thousandths * period / 1000)
	if unified {
		return "cgroup v2 cpu.max", c.set(dir, "cpu.max", fmt.Sprint(quota, " ", period))
	}
	return "cgroup v1 cpu.cfs_quota_us", c.set(dir, "cpu.cfs_quota_us", quota)
}

func (c *cgroups) set(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.WriteString(value); err == nil && !slices.Contains(c.used, dir) {
		c.used = append(c.used, dir)
	}
	return err
}

// group returns this sandbox's group for a controller.
func (c *cgroups) group(controller string) (dir string, unified bool, err error) {
	takeDelegation()
	parent, unified := cgroupParent(cgroupRoot, machine.Setting("/proc/self/cgroup"), controller)
	if parent == "" {
		return "", false, errors.New("no cgroup is delegated")
	}
	dir, err = c.below(parent)
	return dir, unified, err
}

// below returns this sandbox's group in parent.
func (c *cgroups) below(parent string) (dir string, err error) {
	if c.made[parent] == "" {
		sweep(parent)
		dir = filepath.Join(parent, cgroupPrefix+strings.ToLower(rand.Text()))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return "", err
		}
		if c.made == nil {
			c.made = map[string]string{}
		}
		c.made[parent] = dir
	}
	return c.made[parent], nil
}

// cgroupParent finds where a group with the controller can be made. In version
// 1 that is this process's own group. In version 2 a group with processes hands
// down no controller, so it is the nearest one above that does and is ours.
func cgroupParent(root, membership, controller string) (dir string, unified bool) {
	own := ""
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		switch {
		case len(fields) < 3 || strings.Contains(fields[2], "/.."):
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return ours(filepath.Join(root, fields[1], fields[2])), false
		case fields[0] == "0":
			own = filepath.Join(root, fields[2])
		}
	}
	for dir = own; strings.HasPrefix(dir, root) && ours(dir) != ""; dir = filepath.Dir(dir) {
		enabled, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if slices.Contains(strings.Fields(string(enabled)), controller) {
			return dir, true
		}
	}
	return "", false
}

func ours(dir string) string {
	if unix.Access(dir, unix.W_OK) != nil || unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) != nil {
		return ""
	}
	return dir
}

// sweep removes the groups that killed supervisors left. The kernel refuses to
// remove one that has processes, and a young one may be about to get them.
func sweep(parent string) {
	left, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+strings.Repeat("[a-z2-7]", 26)))
	for _, dir := range left {
		if info, err := os.Stat(dir); err == nil && time.Since(info.ModTime()) > time.Minute {
			removeGroup(dir)
		}
	}
}

// RemoveLeft removes the groups of one sandbox that has ended.
func RemoveLeft(dirs []string) {
	for _, dir := range dirs {
		if strings.HasPrefix(dir, cgroupRoot+"/") && strings.HasPrefix(filepath.Base(dir), cgroupPrefix) {
			removeGroup(dir)
		}
	}
}

// open returns the files through which a process joins the groups.
func (c *cgroups) open() (fds []int, err error) {
	for _, dir := range c.used {
		if c.fenced {
			dir = filepath.Join(dir, innerGroup)
		}
		fd, err := unix.Open(filepath.Join(dir, "cgroup.procs"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fds, fmt.Errorf("open the cgroup %s: %w", dir, err)
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// freeze has an effect on a group of version 2 only.
func (c *cgroups) freeze(frozen bool) {
	value := "0"
	if frozen {
		value = "1"
	}
	for _, dir := range c.used {
		_ = c.set(dir, "cgroup.freeze", value)
	}
}

func (c *cgroups) ranOutOfMemory() bool {
	return c.counted("memory.events", "oom_kill") || c.counted("memory.oom_control", "oom_kill")
}

func (c *cgroups) ranOutOfProcesses() bool { return c.counted("pids.events", "max") }

func (c *cgroups) counted(file, event string) bool {
	for _, dir := range c.used {
		text, _ := os.ReadFile(filepath.Join(dir, file))
		for line := range strings.Lines(string(text)) {
			if words := strings.Fields(line); len(words) == 2 && words[0] == event && words[1] != "0" {
				return true
			}
		}
	}
	return false
}

func (c *cgroups) remove() {
	for _, dir := range c.made {
		removeGroup(dir)
	}
}

// removeGroup removes a group that has no processes, with those below it.
func removeGroup(dir string) {
	if !errors.Is(unix.Rmdir(dir), unix.EBUSY) || strings.Contains(machine.Setting(dir+"/cgroup.events"), "populated 1") {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			removeGroup(filepath.Join(dir, entry.Name()))
		}
	}
	_ = unix.Rmdir(dir)
}
