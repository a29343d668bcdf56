//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// descendants returns the processes below pid, each as its folder in /proc.
func descendants(pid string) (all []string) {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), "\nPPid:\t"+pid+"\n") {
			all = append(append(all, filepath.Dir(path)), descendants(filepath.Base(filepath.Dir(path)))...)
		}
	}
	return all
}

// cgroupsOf returns those of the host's cgroups that hold a process of the sandboxes, and not the server.
func cgroupsOf(server string, processes []string) (dirs []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) != "cgroup.procs" {
			return nil
		}
		text, _ := os.ReadFile(path)
		for _, process := range processes {
			if members := "\n" + string(text); strings.Contains(members, "\n"+filepath.Base(process)+"\n") && !strings.Contains(members, "\n"+server+"\n") {
				dirs = append(dirs, filepath.Dir(path))
			}
		}
		return nil
	})
	return dirs
}

func TestAThousandSandboxesLeaveNothing(t *testing.T) {
	long(t)
	u := newUserWith(t, nil) // only its own user, or root, can count the server's descriptors
	u.ok("echo text >file")
	b := newBuilder(u, allHands+"limits: {memory: 1GiB, processes: 256}")
	server := fmt.Sprint(b.server.Process.Pid)
	cycles := func(n int) {
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				for range n / 4 {
					s := b.provision(nil)
					s.do("shell", "echo more >>file; sleep 600 >/dev/null 2>&1 &", "")
					s.close("?discard=true")
				}
			})
		}
		all.Wait()
	}
	const state = "cd ~/.local/state/cordon; find stages disks live -mindepth 1 -maxdepth 1"
	gone := func(when string, paths []string) {
		t.Helper()
		for _, path := range paths {
			u.eventually(path+" to go "+when, func() bool {
				status, _ := os.ReadFile(path + "/status")
				_, err := os.Stat(path)
				return err != nil || strings.Contains(string(status), "\nState:\tZ")
			})
		}
		u.sh("not grep -F " + u.top + " /proc/self/mountinfo").exits(0)
	}
	busy := func() (s box, processes, cgroups []string) {
		s = b.provision(nil)
		s.do("shell", "setsid sleep 600 >/dev/null 2>&1 &", "")
		processes = descendants(server)
		if len(processes) < 3 || u.ok(state) == "" {
			t.Fatalf("a live sandbox shows as %q", processes)
		}
		return s, processes, cgroupsOf(server, processes)
	}
	s, processes, cgroups := busy()
	s.close("?discard=true")
	gone("after a discard", append(processes, cgroups...))

	cycles(1000)
	if left := descendants(server); len(left) > 0 {
		t.Errorf("processes are left: %q", left)
	}
	u.eventually("the last disk to go", func() bool { return u.ok(state) == "" })
	// Without root the list is closed, but its size is still the count.
	if info, err := os.Stat("/proc/" + server + "/fd"); err != nil || info.Size() > 50 {
		t.Errorf("%d descriptors are open (%v)\n%s", info.Size(), err, u.sh("ls -l /proc/"+server+"/fd").stdout)
	} else if info.Size() == 0 {
		t.Skip("needs Linux 6.2, to count descriptors")
	}

	s, processes, cgroups = busy()
	must(t, b.server.Process.Kill())
	gone("after SIGKILL", processes)
	u.cordon("runs").exits(0)
	gone("after the next command", cgroups)
	b.serve() // the sandbox has outlived its gateway
	s.close("?discard=true")
	must(t, b.server.Process.Signal(syscall.SIGTERM))
	must(t, b.server.Wait())
	u.cordon("gc").exits(0)
	u.sh(state).prints("")
}
