//go:build !linux

package cordon

import "syscall"

// tiedToParent asks for nothing: only Linux signals a child whose parent has died.
func tiedToParent() *syscall.SysProcAttr { return nil }
