//go:build !linux

package run

import (
	"os/exec"
)

func detach(*exec.Cmd) {}
