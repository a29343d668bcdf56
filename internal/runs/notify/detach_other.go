//go:build !linux

package notify

import (
	"os/exec"
)

func detach(*exec.Cmd) {}
