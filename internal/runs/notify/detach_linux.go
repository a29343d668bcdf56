package notify

import (
	"os/exec"
	"syscall"
)

// detach keeps a command from the terminal, and ends its children with it.
func detach(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}
