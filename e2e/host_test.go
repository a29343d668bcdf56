//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
)

func init() {
	programs["without"] = hostWithout
	if filepath.Base(os.Args[0]) == "without" {
		runtime.LockOSThread() // the filter binds one thread, and mounts on /proc/PID last only if the first one executes
	}
}

// hostWithout is "without FEATURE COMMAND...": the kernel refuses the feature to the command.
func hostWithout(args []string) {
	refusal := map[string]struct {
		call, flags uint32
		errno       unix.Errno
	}{
		"namespaces": {unix.SYS_CLONE, unix.CLONE_NEWUSER, unix.EPERM},
		"mount":      {unix.SYS_MOUNT, 0, unix.EACCES},
		"setattr":    {unix.SYS_MOUNT_SETATTR, 0, unix.ENOSYS},
		"landlock":   {unix.SYS_LANDLOCK_CREATE_RULESET, 0, unix.ENOSYS},
		"seccomp":    {unix.SYS_SECCOMP, 0, unix.ENOSYS},
		"listener":   {unix.SYS_SECCOMP, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, unix.EBUSY},
	}[args[0]]
	flagsAt := uint32(16) // the first argument
	if refusal.call == unix.SYS_SECCOMP {
		flagsAt += 8
	}
	refuse := []bpf.Instruction{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(refusal.errno)}}
	if refusal.flags != 0 {
		refuse = []bpf.Instruction{bpf.LoadAbsolute{Off: flagsAt, Size: 4}, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: refusal.flags, SkipFalse: 1}, refuse[0]}
	}
	program := append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: 0, Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: refusal.call, SkipFalse: uint8(len(refuse))},
	}, refuse...)
	path, err := exec.LookPath(args[1])
	if err == nil {
		err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	if err == nil {
		_, err = filter.Load(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}), 0)
	}
	if err == nil {
		err = unix.Exec(path, args[1:], os.Environ())
	}
	fmt.Fprintln(os.Stderr, "without:", err)
	os.Exit(99)
}

func (u *user) isRoot() bool { return u.credential == nil && os.Geteuid() == 0 }

// withMounts runs a script in a mount namespace of its own, which setup has arranged.
func (u *user) withMounts(setup, script string) result {
	u.Helper()
	u.need("unshare", "setpriv", "mount")
	argv := []string{"unshare", "--mount"}
	if !u.isRoot() {
		argv = append(argv, "--map-current-user", "--keep-caps")
	}
	return u.finish(u.command(append(argv, "sh", "-ec", setup+"\n"+`exec setpriv --inh-caps=-all --ambient-caps=-all sh -ec "$0"`, script)...))
}

// A shownRun is "cordon show --json".
type shownRun struct {
	ID, State   string
	Incomplete  bool
	Protections []struct{ Name, Mechanism, Status string }
}

func (u *user) shown(run string) (shown shownRun) {
	u.Helper()
	u.cordon("show", run, "--json").exits(0).decode(&shown)
	return shown
}

// wantProtection checks what the last run has on record for one protection.
func (u *user) wantProtection(name, status, mechanism string) {
	u.Helper()
	shown := u.shown("last")
	for _, p := range shown.Protections {
		if p.Name == name && strings.Contains(p.Status, status) && strings.Contains(p.Mechanism, mechanism) {
			u.cordon("log", "last", "--json").exits(0).says(p.Mechanism[:min(len(p.Mechanism), 16)])
			return
		}
	}
	u.Fatalf("want %s %s by %q in %+v", name, status, mechanism, shown)
}

// wantObstacle checks that neither run nor doctor gets past an obstacle, that
// both explain it, and that the same run works without it.
func (u *user) wantObstacle(setup, wrapper string, texts ...string) {
	u.Helper()
	u.contract("files: {workspace: live}\nisolation: namespaces")
	u.withMounts(setup, "exec "+wrapper+" cordon run -- touch ran").exits(125).says(texts...)
	u.withMounts(setup, "exec "+wrapper+" cordon doctor --isolation namespaces").exits(1).says(texts...)
	u.ok("test ! -e ran")
	u.withMounts(":", "cordon run -- touch ran; rm ran").exits(0)
}

func TestAppArmorRestrictsNamespaces(t *testing.T) {
	eachUser(t, func(u *user) {
		u.wantObstacle(`mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns`,
			"without mount", "AppArmor restricts user namespaces", `profile cordon "`+binDir+`/cordon"`, "userns,", "apparmor_parser")
	})
}

func TestKernelTooOld(t *testing.T) {
	u := newUser(t)
	u.need("setarch")
	u.wantObstacle(":", "setarch --uname-2.6 without setattr", "is too old", "Linux 5.19 or later")
}

func TestADefaultContainerIsExplained(t *testing.T) {
	eachUser(t, func(u *user) {
		u.wantObstacle(":", "without namespaces", "a seccomp filter", "seccomp=unconfined")
		u.wantObstacle("mount --bind /dev/null /proc/uptime", "", "/proc are masked", "systempaths=unconfined")
		u.wantObstacle(`mount -t tmpfs none /proc/$$/attr; echo 'docker-default (enforce)' >/proc/$$/attr/current`,
			"without mount", "AppArmor profile", "apparmor=unconfined")
	})
}

func TestHostLacksAProtection(t *testing.T) {
	for _, feature := range []string{"landlock", "seccomp"} {
		t.Run(feature, func(t *testing.T) {
			eachUser(t, func(u *user) {
				const work = ` cordon run --apply -- sh -ec 'echo x >ran; mv old new'`
				u.write("old/file", "kept")
				u.sh("without " + feature + work).exits(125).says("add " + feature + " under waive")
				u.sh("ls").prints("old")
				u.sh("without "+feature+" cordon doctor").exits(1).says("missing", "add "+feature+" under waive")
				u.contract("waive: [%s]", feature)
				u.sh("without " + feature + work).exits(0)
				u.sh("cat ran new/file").prints("x\nkept")
				u.wantProtection(feature, "waived", "none")
				u.run("true").exits(0) // a waiver switches nothing off
				u.wantProtection(feature, "enforced", "")
			})
		})
	}
}

func TestHostRefusesOverlay(t *testing.T) {
	eachUser(t, func(u *user) {
		// The kernel stacks two overlays and no more.
		const stack = `cd ..; d=$(mktemp -d -p .); mkdir -p deep; cd $d; mkdir t; mount -t tmpfs none t; cd t; mkdir 0 1 u1 w1 u2 w2
			mount -t overlay -o userxattr,lowerdir=0,upperdir=u1,workdir=w1 none 1
			mount -t overlay -o userxattr,lowerdir=1,upperdir=u2,workdir=w2 none ~/deep; cd ~/deep`
		u.withMounts(stack, `mkdir p; cd p; `+largeIgnored+`; cordon run -- touch made; test ! -e made; cordon show last; cordon apply last; ls made`).
			exits(0).says("staged by copy")
		u.withMounts(stack, `TMPDIR=$PWD cordon doctor`).exits(0).says("fallback", "staged by copy")
		u.cordon("doctor").exits(0).says("by overlay")
	})
}

func TestMountInsideWorkspace(t *testing.T) {
	eachUser(t, func(u *user) {
		u.withMounts(`mkdir data; mount -t tmpfs none data; echo old >data/file`,
			`cordon run -- sh -c 'echo new >>data/file'; cat data/file; cordon apply last; cat data/file`).prints("old\nold\nnew")
		u.wantProtection("workspace", "enforced", "copy: a filesystem is mounted")
	})
}
