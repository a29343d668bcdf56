//go:build unix

package secret

import (
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

const shell = "/bin/sh"

// detach keeps a command off the terminal, which is the workload's, and lets a
// time-out end all that it started.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}

// keepOwner matters when root refreshes another user's login.
func keepOwner(file *os.File, like fs.FileInfo) error {
	if st, ok := like.Sys().(*syscall.Stat_t); ok && int(st.Uid) != os.Geteuid() {
		return file.Chown(int(st.Uid), int(st.Gid))
	}
	return nil
}
