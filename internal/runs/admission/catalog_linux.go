package admission

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func ownedByRoot(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0
}

func lockCatalogDir(path string) (*os.File, error) {
	held, err := statedir.LockFile(path, unix.LOCK_EX)
	if errors.Is(err, statedir.ErrLocked) {
		err = &statedir.StateError{Msg: "another change to the catalog is under way", Hint: "try again when it has ended"}
	}
	return held, err
}
