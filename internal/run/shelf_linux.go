package run

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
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
