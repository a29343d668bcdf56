package layout

import (
	"cmp"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// A sandbox has one user, no cgroup to hand out, no systemd and no link to make a bridge on.
const (
	containersConf = `[containers]
netns = "host"
log_driver = "k8s-file"
keyring = false
default_sysctls = []

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
`
	storageConf = `[storage]
driver = "overlay"

[storage.options.overlay]
ignore_chown_errors = "true"
`
)

// podmanScript stands before the real program. Some versions cannot make their user namespace in one that has a single user, but all join one.
// Its runtime wants something mounted where the cgroups would be.
const podmanScript = `#!/bin/sh
export PODMAN_IGNORE_CGROUPSV1_WARNING=1 XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-/tmp/podman-run}"
mkdir -p -m 700 "$XDG_RUNTIME_DIR" "$XDG_RUNTIME_DIR/libpod/tmp" || exit
flock -o "$XDG_RUNTIME_DIR" unshare -Urm --propagation shared sh -c \
	'[ -s "$0" ] || { mount -t tmpfs none /sys/fs/cgroup; setsid sleep infinity </dev/null >/dev/null 2>&1 & printf %s $! >"$0"; }' "$XDG_RUNTIME_DIR/libpod/tmp/pause.pid" || exit
exec `

const nestedPrograms = "/.cordon/bin"

// prepareNesting sets Podman up for the sandbox, and points Docker's clients at where its socket will be.
func prepareNesting(l *Layout) {
	if !l.in.Contract.Nested {
		return
	}
	podman := l.in.Host.program("podman")
	if l.Image != nil {
		podman = l.Image.Program("podman", l.Get("PATH"))
	}
	if podman == "" {
		return
	}
	script := podmanScript + "'" + strings.ReplaceAll(podman, "'", `'\''`) + `' "$@"` + "\n"
	l.Root.Files = append(l.Root.Files,
		sandbox.File{Path: "/etc/subuid"}, sandbox.File{Path: "/etc/subgid"}, // the programs that map those ids are setuid
		sandbox.File{Path: nestedPrograms + "/podman", Data: []byte(script), Create: true, Executable: true},
		sandbox.File{Path: "/.cordon/containers.conf", Data: []byte(containersConf), Create: true},
		sandbox.File{Path: "/.cordon/storage.conf", Data: []byte(storageConf), Create: true})
	l.Set("PATH", nestedPrograms+":"+l.Get("PATH"))
	for name, value := range map[string]string{
		"CONTAINERS_CONF": "/.cordon/containers.conf", "CONTAINERS_STORAGE_CONF": "/.cordon/storage.conf", "DOCKER_HOST": "unix:///tmp/podman.sock",
	} {
		l.Set(name, cmp.Or(l.Get(name), value))
	}
}
