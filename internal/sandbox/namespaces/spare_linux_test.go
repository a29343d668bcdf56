package namespaces

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// It runs again in a mount namespace of its own, in which only it mounts anything.
func TestSpareIsUsedOnlyWhileCurrent(t *testing.T) {
	dir := os.Getenv("SPARE_TEST_FOLDER")
	if dir == "" {
		again := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		again.Env = []string{"SPARE_TEST_FOLDER=" + t.TempDir()}
		again.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER, Unshareflags: unix.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	for _, c := range []struct {
		after  string
		happen func(*Backend, *spare) error
		used   bool
	}{
		{"nothing", func(*Backend, *spare) error { return nil }, true},
		{"a mount", func(*Backend, *spare) error { return unix.Mount("tmpfs", dir, "tmpfs", 0, "") }, false},
		{"its end", func(_ *Backend, s *spare) error { s.Kill(); return nil }, false},
		{"Close", func(b *Backend, _ *spare) error { b.Close(); return nil }, false},
	} {
		b := &Backend{}
		b.StartSpare()
		s := b.spare.Load()
		<-s.spawned
		if s.err != nil {
			t.Fatal(s.err)
		} else if err := c.happen(b, s); err != nil {
			t.Fatal(err)
		}
		first, second := b.New(), b.New()
		if used := first == s.instance; used != c.used || second == s.instance {
			t.Errorf("after %s, the spare was used: %t, and then %t", c.after, used, second == s.instance)
		}
		first.Close()
		second.Close()
		<-s.reaped
	}
}
