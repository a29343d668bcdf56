package tests

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv("STAGE_TEST_CHILD") {
	case "":
		err = runInCleanHome(m)
	case "mount":
		err = mountAndRun(os.Args[1], os.Args[2])
	case "crash":
		err = crashAt(os.Args[1], os.Args[2], os.Args[3])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runInCleanHome keeps the settings of whoever runs the tests from the code that reads git's.
func runInCleanHome(m *testing.M) error {
	home, err := os.MkdirTemp("", "home")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	kept := map[string]string{"HOME": home, "GIT_CONFIG_NOSYSTEM": "1"}
	for _, name := range []string{"PATH", "TMPDIR", "CORDON_TEST_NEW_GIT", "STAGE_TEST_AGAIN"} {
		kept[name] = os.Getenv(name)
	}
	os.Clearenv()
	for name, value := range kept {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	unix.Umask(0o022)
	if m.Run() != 0 {
		return errors.New("some tests failed")
	}
	return nil
}

// mounts is what a sandbox is told to show.
type mounts struct {
	Workspace string
	Trees     []stage.Tree
	Layers    []snapshot.Layer
}

// mountAndRun stands in for the sandbox: it mounts a view and becomes a shell.
func mountAndRun(encoded, script string) error {
	runtime.LockOSThread()
	var m mounts
	if err := json.Unmarshal([]byte(encoded), &m); err != nil {
		return err
	}
	for _, l := range m.Layers { // first, while the host's files can still be reached
		if err := mountLayer(l); err != nil {
			return fmt.Errorf("mount an overlay of %s: %w", l.Lower, err)
		}
	}
	for _, t := range m.Trees {
		if err := unix.Mount(t.Dir, t.Host, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s: %w", t.Host, err)
		}
	}
	for _, l := range m.Layers {
		for _, part := range l.Parts {
			err := unix.Mount(filepath.Join(l.Dir, "work/merged", part), filepath.Join(l.Target, part), "", unix.MS_BIND, "")
			if err != nil && !errors.Is(err, unix.ENOENT) { // the user may have removed it
				return fmt.Errorf("mount the part %s: %w", part, err)
			}
		}
	}
	if err := errors.Join(os.Chdir(m.Workspace), unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)); err != nil {
		return err
	}
	return syscall.Exec("/bin/sh", []string{"sh", "-ec", script}, os.Environ())
}

// mountLayer takes a new work folder each time, as a volatile overlay cannot use one twice.
func mountLayer(l snapshot.Layer) error {
	work, err := os.MkdirTemp(l.Dir+"/work", "")
	if err != nil {
		return err
	}
	merged := l.Dir + "/work/merged"
	if err := os.MkdirAll(merged, 0o700); err != nil {
		return err
	}
	return unix.Mount("overlay", merged, "overlay", 0, fmt.Sprintf("userxattr,volatile,lowerdir=%s,upperdir=%s/upper,workdir=%s", l.Lower, l.Dir, work))
}

// refuseRenameFlags has renameat2 fail in this process as it does on NFS, whenever it is given a flag.
func refuseRenameFlags() error {
	const flagsAt = 16 + 4*8 // the fifth argument in struct seccomp_data, on a little-endian machine
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_RENAMEAT2, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: flagsAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if err := unix.Renameat2(unix.AT_FDCWD, "", unix.AT_FDCWD, "", unix.RENAME_EXCHANGE); !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("the filter has no effect: %w", err)
	}
	return nil
}

func self(t testing.TB, args ...string) *exec.Cmd {
	path, err := os.Executable()
	must(t, err)
	return exec.Command(path, args...)
}

func inNamespaces(cmd *exec.Cmd, caps ...uintptr) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWUSER,
		Unshareflags: unix.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps:  append(caps, unix.CAP_SYS_ADMIN),
	}
	return cmd
}

// mayMount runs the calling test again in a process of its own that can mount, and reports whether this is that run.
func mayMount(t *testing.T) bool {
	if os.Getenv("STAGE_TEST_AGAIN") != "" {
		return true
	}
	t.Parallel()
	cmd := inNamespaces(self(t, "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$"))
	cmd.Env = []string{"STAGE_TEST_AGAIN=1", "PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir()}
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func (f *fixture) tmpfs(dir, options string) {
	f.Helper()
	must(f, os.MkdirAll(dir, 0o755))
	must(f, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,"+options))
	f.Cleanup(func() { must(f, unix.Unmount(dir, unix.MNT_DETACH)) })
}
