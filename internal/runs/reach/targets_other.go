//go:build !linux

package reach

import (
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// CheckServer refuses, as there is no sandbox for a target away from Linux.
func CheckServer(s *statedir.Dir, _ *contract.Contract, t *contract.Target) error {
	return &statedir.InputError{Msg: "the target " + t.Name + " is a command, and its sandbox needs Linux", Hint: "run that server yourself, and give its url"}
}
