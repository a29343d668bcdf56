package run

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

func ownedByRoot(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0
}

func lockShelf(path string) (*os.File, error) {
	held, err := lock(path, unix.LOCK_EX)
	if errors.Is(err, errLocked) {
		err = &StateError{Msg: "another install or rollback is under way", Hint: "try again when it has ended"}
	}
	return held, err
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func userName() string { return layout.CurrentHost().User }

// parentDigest hashes the program that started Cordon, or returns "" if that cannot be read.
func parentDigest() string {
	parent := os.Getppid()
	file, err := os.Open(fmt.Sprintf("/proc/%d/exe", parent))
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil || os.Getppid() != parent {
		return ""
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}
