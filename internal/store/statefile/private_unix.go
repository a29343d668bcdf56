//go:build unix

package statefile

import (
	"fmt"
	"os"
	"syscall"
)

// MakePrivateDir leaves dir as a folder that only this user can enter.
func MakePrivateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	switch {
	case owner != os.Geteuid():
		return fmt.Errorf("%s belongs to user %d, not to user %d; set CORDON_HOME to a folder of your own", dir, owner, os.Geteuid())
	case info.Mode()&os.ModeSticky != 0: // such as /tmp, which others must go on using
		return fmt.Errorf("%s is a shared folder; set CORDON_HOME to a folder of your own", dir)
	case info.Mode().Perm()&0o077 != 0:
		return os.Chmod(dir, 0o700)
	}
	return nil
}
