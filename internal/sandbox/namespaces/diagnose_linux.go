package namespaces

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
)

// diagnose names the setting behind a refusal by the kernel, where it can find one.
func diagnose(err error) error {
	if !machine.KernelAtLeast(5, 12) { // the first with mount_setattr
		return &sandbox.HostError{Cause: "Linux " + machine.Kernel() + " is too old", Fix: "use Linux 5.19 or later", Err: err}
	}
	if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	if cause, fix := obstacle(err); cause != "" {
		usedUp := errors.Is(err, unix.ENOSPC) && machine.Setting("/proc/sys/user/max_user_namespaces") != "0"
		return &sandbox.HostError{Cause: cause, Fix: fix, Err: err, Lasting: !usedUp}
	}
	return err
}

func obstacle(err error) (cause, fix string) {
	text := err.Error()
	atNamespaces := strings.HasPrefix(text, "make the namespaces")
	atFirstUse := atNamespaces || strings.HasPrefix(text, "set up the network") || strings.Contains(text, "take over the mounts")
	profile := machine.Setting("/proc/self/attr/apparmor/current") + machine.Setting("/proc/self/attr/current")
	switch {
	case strings.Contains(text, "mount /proc") && procIsMasked():
		return "parts of /proc are masked, as in a container, so the kernel will not mount a new one",
			"start the container with --security-opt systempaths=unconfined (Podman: --security-opt unmask=ALL)"
	case !atFirstUse:
		return "", ""
	case atNamespaces && machine.Setting("/proc/sys/user/max_user_namespaces") == "0":
		return "user namespaces are switched off", "as root: sysctl -w user.max_user_namespaces=16384"
	case atNamespaces && machine.Setting("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are reserved for root", "as root: sysctl -w kernel.unprivileged_userns_clone=1"
	case atNamespaces && errors.Is(err, unix.ENOSPC):
		return "this user has as many namespaces as the host allows", "end some sandboxes, or raise the user.max_*_namespaces settings"
	case atNamespaces && strings.Contains(machine.Setting("/proc/self/status"), "\nSeccomp:\t2"):
		return "a seccomp filter, such as a container's default one, forbids new user namespaces",
			"start the container with --security-opt seccomp=unconfined, or with a profile that allows clone, mount and pivot_root;\n" +
				"Docker also needs --security-opt systempaths=unconfined and, where the host has AppArmor, --security-opt apparmor=unconfined"
	case strings.Contains(profile, "docker-default") || strings.Contains(profile, "containers-default"):
		return "the container's AppArmor profile forbids mounts", "start the container with --security-opt apparmor=unconfined"
	case machine.Setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces on this host", appArmorFix()
	case atNamespaces && errors.Is(err, unix.EPERM):
		return "the host forbids new user namespaces", "run Cordon outside any chroot, as a user whom the host's security policy lets make them"
	case atNamespaces && errors.Is(err, unix.EINVAL):
		return "this kernel lacks a kind of namespace", "use one built with CONFIG_USER_NS, CONFIG_NET_NS and CONFIG_PID_NS"
	}
	return "", ""
}

func appArmorFix() string {
	binary, err := os.Executable()
	if err != nil {
		binary = "/usr/local/bin/cordon"
	}
	return fmt.Sprintf(`save this profile as /etc/apparmor.d/cordon, and load it with: sudo apparmor_parser -r /etc/apparmor.d/cordon

abi <abi/4.0>,
include <tunables/global>

profile cordon %q flags=(unconfined) {
  userns,
}`, binary)
}

func procIsMasked() bool {
	for line := range strings.Lines(machine.Setting("/proc/self/mountinfo")) {
		if fields := strings.Fields(line); len(fields) > 4 && strings.HasPrefix(fields[4], "/proc/") && fields[4] != "/proc/sys/fs/binfmt_misc" {
			return true
		}
	}
	return false
}
