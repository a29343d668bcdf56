package cordon

import "syscall"

// tiedToParent ends the server with the harness. In a group of its own it does not also
// get the terminal's interrupt, after which the harness's signal would end it at once.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true}
}
