package gvisor

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/gvisor/inner"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
)

// runscPath is where the sandbox shows runsc.
const runscPath = "/.cordon/runsc"

// command returns the command line of one of runsc's subcommands.
func (s *instance) command(words ...string) sandbox.Command {
	rootAccess := "exclusive" // gVisor may cache it
	if s.writesRoot {
		rootAccess = "shared"
	}
	argv := []string{
		runscPath, "--root=" + hosting.Dir + "/state",
		"--network=host",   // which is the sandbox's namespace, with no route out
		"--ignore-cgroups", // init has put it in one
		"--host-uds=open",  // read-only folders are shown without their sockets
		"--overlay2=none", "--file-access=" + rootAccess, "--file-access-mounts=shared",
	}
	if s.runsc.since(withDirectFS) { // only the gofer is to open the host's files
		argv = append(argv, "--directfs=false")
	}
	return sandbox.Command{Argv: append(argv, words...), Env: []string{}, Dir: hosting.Dir, Foreground: true}
}

// A mount is one of those in a bundle's config.json.
type mount struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options,omitempty"`
}

func writeConfig(to io.Writer, terminal, writesRoot bool, mounts []mount) error {
	type object = map[string]any
	return json.NewEncoder(to).Encode(object{
		"ociVersion": "1.0.2", "hostname": sandbox.Hostname, "mounts": mounts, "linux": object{},
		"root": object{"path": hosting.Root, "readonly": !writesRoot},
		"process": object{
			"args": []string{inner.Path}, "env": guestEnv, "cwd": "/", "terminal": terminal,
			"user": object{"uid": 0, "gid": 0}, "capabilities": object{}, "noNewPrivileges": true,
		},
	})
}

// guestEnv spares the guest threads and signals, which are dear on gVisor. With HOME set, runsc does not look for one.
var guestEnv = []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1", "HOME=/"}

// system are the folders that are taken not to change during a run, so that gVisor may cache them.
var system = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/snap", "/nix", "/gnu"}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// planMounts says what gVisor mounts over the root, which it may cache: each tree that
// can change, and the temporary folders. The host's mounts in those trees go on deciding what may be written.
func planMounts(p sandbox.Spec, exists func(string) bool) []mount {
	served := []string{"/.cordon"}
	for _, m := range p.Root.Mounts {
		isSystem := slices.ContainsFunc(system, func(dir string) bool { return within(m.Target, dir) })
		if m.Target != "/" && (m.Access != sandbox.ReadOnly || !isSystem) && exists(m.Target) {
			served = append(served, m.Target)
		}
	}
	isServed := func(path string) bool {
		return slices.ContainsFunc(served, func(dir string) bool { return within(path, dir) })
	}
	var mounts []mount
	if p.Strict {
		mounts = append(mounts, mount{"/dev", "tmpfs", "tmpfs", []string{"ro"}})
	}
	temporary := []string{"/tmp", "/var/tmp", "/dev/shm"}
	for _, dir := range temporary {
		furnished := slices.ContainsFunc(p.Root.Links, func(l sandbox.Link) bool { return within(l.Path, dir) && !isServed(l.Path) }) ||
			slices.ContainsFunc(p.Root.Files, func(f sandbox.File) bool { return within(f.Path, dir) && !isServed(f.Path) })
		if p.Strict || furnished { // then it must be init's
			served = append(served, dir)
		} else if !isServed(dir) {
			mounts = append(mounts, mount{dir, "tmpfs", "tmpfs", tempOptions(p.Limits)})
		}
	}
	slices.Sort(served)
	served = slices.Compact(served)
	for _, dir := range served {
		if slices.ContainsFunc(served, func(outer string) bool { return outer != dir && within(dir, outer) }) {
			continue
		}
		access := "ro"
		if !p.Strict && (slices.Contains(temporary, dir) ||
			slices.ContainsFunc(p.Root.Mounts, func(m sandbox.Mount) bool { return m.Access != sandbox.ReadOnly && within(m.Target, dir) })) {
			access = "rw"
		}
		mounts = append(mounts, mount{dir, "bind", hosting.Root + dir, []string{"rbind", "nosuid", "nodev", access}})
	}
	return mounts
}

func tempOptions(l sandbox.Limits) []string {
	options := []string{"mode=1777"}
	if sizes := slices.DeleteFunc([]int64{l.Memory, l.Disk}, func(size int64) bool { return size == 0 }); len(sizes) > 0 {
		options = append(options, "size="+strconv.FormatInt(slices.Min(sizes), 10))
	}
	return options
}

// existsIn tells a mount that was made from one that was left out, or is behind a mask.
func existsIn(root int) func(string) bool {
	return func(path string) bool {
		fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
		if err == nil {
			_ = unix.Close(fd)
		}
		return !errors.Is(err, unix.ENOENT)
	}
}
