package limits

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestCgroupParent(t *testing.T) {
	root := t.TempDir()
	// A group without cgroup.procs stands for one that is not delegated.
	for dir, controllers := range map[string]string{"slice/user": "memory pids", "slice/user/app": "pids", "slice/user/app/shell": "", "slice/session": "", "memory/job": ""} {
		dir = filepath.Join(root, dir)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.MkdirAll(root+"/slice", 0o755), os.WriteFile(dir+"/cgroup.procs", nil, 0o644),
			os.WriteFile(dir+"/cgroup.subtree_control", []byte(controllers+"\n"), 0o644),
			os.WriteFile(root+"/slice/cgroup.subtree_control", []byte("memory pids\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		membership, controller, want string
		unified                      bool
	}{
		{"0::/slice/user/app/shell\n", "pids", root + "/slice/user/app", true},
		{"0::/slice/user/app/shell\n", "memory", root + "/slice/user", true},
		{"0::/slice/user/app/shell\n", "cpu", "", false},
		{"0::/slice/session\n", "memory", "", false},
		{"0::/../slice/user\n", "memory", "", false},
		{"0::/slice/user\n4:memory:/job\n", "memory", root + "/memory/job", false},
		{"", "memory", "", false},
	} {
		if dir, unified := cgroupParent(root, c.membership, c.controller); dir != c.want || unified != c.unified {
			t.Errorf("%s in %q: %q, %v; want %q, %v", c.controller, c.membership, dir, unified, c.want, c.unified)
		}
	}
}
