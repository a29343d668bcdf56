package limits

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/machine"
)

const (
	supervisorGroup = "supervisor"
	innerGroup      = "workload"
)

// takeDelegation makes use of a service or scope that systemd has delegated. A group with processes
// hands down no controller, so those of the unit first move to a group below it.
var takeDelegation = sync.OnceFunc(func() {
	path, unified := strings.CutPrefix(machine.Setting("/proc/self/cgroup"), "0::")
	if unit := filepath.Join(cgroupRoot, path); unified && isDelegated(unit) {
		_ = handDown(unit) // without it, limits have their fallbacks, and say so
	}
})

// isDelegated goes by systemd's mark, or before version 251 by the owner that it gives such a unit.
func isDelegated(unit string) bool {
	if kind := filepath.Ext(unit); kind != ".service" && kind != ".scope" || ours(unit) == "" {
		return false
	}
	size, _ := unix.Getxattr(unit, "user.delegate", nil)
	return size > 0 || ours(filepath.Dir(unit)) == ""
}

func handDown(unit string) (err error) {
	own := filepath.Join(unit, supervisorGroup)
	if err := os.Mkdir(own, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	var wanted []string
	for _, controller := range strings.Fields(machine.Setting(unit + "/cgroup.controllers")) {
		if slices.Contains([]string{"cpu", "memory", "pids"}, controller) {
			wanted = append(wanted, "+"+controller)
		}
	}
	for range 10 { // a process may fork meanwhile
		for _, pid := range strings.Fields(machine.Setting(unit + "/cgroup.procs")) {
			_ = os.WriteFile(own+"/cgroup.procs", []byte(pid), 0o600) // it may have ended
		}
		if err = os.WriteFile(unit+"/cgroup.subtree_control", []byte(strings.Join(wanted, " ")), 0o600); !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	return err
}

// fence is for a workload that can make namespaces. It can mount each hierarchy from its own group down, and
// write what the user owns there. So wherever the user owns that group, it gets one with no limit and no other process.
func (c *cgroups) fence() error {
	for line := range strings.Lines(machine.Setting("/proc/self/cgroup")) {
		hierarchy, own := placeOf(line)
		info, err := os.Stat(own)
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() ||
			slices.ContainsFunc(c.used, func(dir string) bool { return strings.HasPrefix(dir, hierarchy+"/") }) {
			continue
		}
		dir, err := c.below(own)
		if err != nil {
			return err
		}
		c.used = append(c.used, dir)
	}
	c.fenced = true
	for _, dir := range c.used {
		if err := os.Mkdir(filepath.Join(dir, innerGroup), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// placeOf returns where the hierarchy and the group in a line of /proc/self/cgroup are mounted.
func placeOf(line string) (hierarchy, group string) {
	_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
	name, path, _ := strings.Cut(rest, ":")
	if name == "" && machine.Setting(cgroupRoot+"/unified/cgroup.max.depth") != "" { // beside those of version 1
		name = "unified"
	}
	hierarchy = filepath.Join(cgroupRoot, strings.TrimPrefix(name, "name="))
	return hierarchy, filepath.Join(hierarchy, path)
}
