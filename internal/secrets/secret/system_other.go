//go:build !unix

package secret

import (
	"io/fs"
	"os"
	"os/exec"
)

const shell = "sh"

// detach has no sessions to use here, so a time-out ends the shell alone.
func detach(*exec.Cmd) {}

// keepOwner leaves a new file the rights that it inherits from its folder.
func keepOwner(*os.File, fs.FileInfo) error { return nil }
