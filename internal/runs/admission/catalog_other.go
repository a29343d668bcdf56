//go:build !linux

package admission

import (
	"io/fs"
	"os"

	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func ownedByRoot(fs.FileInfo) bool { return false }

func lockCatalogDir(string) (*os.File, error) {
	return nil, &statedir.InputError{Msg: "installing a catalog needs Linux, as runs do"}
}
