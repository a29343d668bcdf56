//go:build !linux

package run

import (
	"io/fs"
	"os"
)

func ownedByRoot(fs.FileInfo) bool { return false }

func lockShelf(string) (*os.File, error) {
	return nil, &InputError{Msg: "installing a catalog needs Linux, as runs do"}
}
