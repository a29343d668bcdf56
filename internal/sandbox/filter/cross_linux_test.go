package filter

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const printer = `package main
import ("encoding/json"; "os"; "golang.org/x/net/bpf")
func main() {
	for _, p := range []program{Program(Options{Renames: true}), Strict()} {
		raw, err := bpf.Assemble(p)
		if err != nil { panic(err) }
		json.NewEncoder(os.Stdout).Encode(raw)
	}
}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// arm64Programs runs the source that an arm64 build has, with arm64's constants written into it.
func arm64Programs(t *testing.T) (usual, strict program) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs go")
	}
	sys := strings.TrimSpace(string(must(exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output())))
	constants := map[string]string{}
	for _, file := range []string{"zsysnum_linux_arm64.go", "zerrors_linux_arm64.go"} {
		for _, m := range regexp.MustCompile(`(?m)^\t(\w+) += (\w+)$`).FindAllStringSubmatch(string(must(os.ReadFile(filepath.Join(sys, file)))), -1) {
			constants["unix."+m[1]] = m[2]
		}
	}
	sources := []string{printer}
	for _, file := range append(must(filepath.Glob("*_arm64.go")), "filter_linux.go", "traps_linux.go", "hosting_linux.go") {
		sources = append(sources, regexp.MustCompile(`unix\.\w+`).ReplaceAllStringFunc(string(must(os.ReadFile(file))), func(name string) string {
			if value, ok := constants[name]; ok {
				return value
			} else if strings.HasPrefix(name, "unix.SYS_") {
				t.Fatalf("arm64 has no %s", name)
			}
			return name
		}))
	}
	run, dir := exec.Command("go", "run"), t.TempDir()
	for i, source := range sources {
		path := filepath.Join(dir, strings.Repeat("x", i+1)+".go")
		must(0, os.WriteFile(path, []byte(strings.Replace("\n"+source, "\npackage filter", "\npackage main", 1)), 0o600))
		run.Args = append(run.Args, path)
	}
	run.Stderr = os.Stderr
	printed := json.NewDecoder(strings.NewReader(string(must(run.Output()))))
	next := func() program {
		var raw []bpf.RawInstruction
		must(0, printed.Decode(&raw))
		p, _ := bpf.Disassemble(raw)
		return p
	}
	return next(), next()
}

// The numbers are the kernel's, as in asm-generic/unistd.h, and not those that the filter is built from.
func TestArm64(t *testing.T) {
	const aarch64, arm, amd64 = 0xc00000b7, 0x40000028, 0xc000003e
	const ioctl, unshare, socket, clone, execve = 29, 97, 198, 220, 221
	usual, strict := arm64Programs(t)
	check := func(p program, expected, architecture, call uint32, args ...uint64) {
		t.Helper()
		if got := verdict(t, p, architecture, call, args...); got != expected {
			t.Errorf("architecture %#x, call %d%#x: %#x, want %#x", architecture, call, args, got, expected)
		}
	}
	special := map[uint32]uint32{newestCall + 1: want(unix.ENOSYS)}
	for expected, calls := range map[uint32]map[string]uint32{
		want(unix.EPERM): {
			"mount": 40, "umount2": 39, "pivot_root": 41, "chroot": 51, "open_tree": 428, "open_tree_attr": 467, "move_mount": 429,
			"fsopen": 430, "fsconfig": 431, "fsmount": 432, "fspick": 433, "mount_setattr": 442, "setns": 268,
			"open_by_handle_at": 265, "bpf": 280, "perf_event_open": 241, "userfaultfd": 282, "fanotify_init": 262,
			"init_module": 105, "finit_module": 273, "delete_module": 106, "kexec_load": 104, "kexec_file_load": 294, "reboot": 142,
			"swapon": 224, "swapoff": 225, "acct": 89, "quotactl": 60, "quotactl_fd": 443, "syslog": 116, "settimeofday": 170,
			"clock_settime": 112, "vhangup": 58,
		},
		want(unix.ENOSYS): {
			"keyctl": 219, "add_key": 217, "request_key": 218, "io_uring_setup": 425, "io_uring_enter": 426,
			"io_uring_register": 427, "clone3": 435,
		},
		want(unix.EAFNOSUPPORT): {
			"socket": 198, "socketpair": 199,
		},
		unix.SECCOMP_RET_USER_NOTIF: {
			"renameat": 38, "renameat2": 276,
		},
	} {
		for _, call := range calls {
			special[call] = expected
		}
	}
	for call := range uint32(newestCall + 2) {
		expected, ok := special[call]
		if !ok {
			expected = want(0)
		}
		check(usual, expected, aarch64, call)
		check(usual, unix.SECCOMP_RET_KILL_PROCESS, arm, call)
		check(usual, unix.SECCOMP_RET_KILL_PROCESS, amd64, call)
	}
	check(usual, want(unix.EPERM), aarch64, clone, unix.CLONE_NEWUSER)
	check(usual, want(unix.EPERM), aarch64, unshare, unix.CLONE_NEWNS)
	check(usual, want(unix.EPERM), aarch64, ioctl, 0, unix.TIOCSTI)
	check(usual, want(unix.EAFNOSUPPORT), aarch64, socket, unix.AF_VSOCK)
	check(usual, want(0), aarch64, socket, unix.AF_INET)
	check(strict, want(unix.EPERM), aarch64, socket, unix.AF_INET)
	check(strict, want(unix.EPERM), aarch64, clone)
	check(strict, want(0), aarch64, clone, unix.CLONE_THREAD)
	check(strict, want(0), aarch64, execve)
}
