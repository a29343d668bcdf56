//go:build !linux

package reach

import (
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// PinImage pins nothing, as there are no runs here.
func PinImage(*statedir.Dir, *contract.Contract, statedir.Place) (digest, previous string, err error) {
	return "", "", nil
}

// UnpinOthers has nothing to do.
func UnpinOthers(*statedir.Dir, *contract.Contract) {}
