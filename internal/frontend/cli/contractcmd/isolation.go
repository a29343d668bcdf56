package contractcmd

import (
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Isolation reads the --isolation of a command that starts no run of the user's. It may be empty.
func Isolation(flag string) (contract.Isolation, error) {
	kind := contract.Isolation(flag)
	if flag != "" && !slices.Contains(contract.Isolations, kind) {
		return "", &statedir.InputError{Msg: fmt.Sprintf("--isolation: %.40q is none of auto, namespaces, landlock and gvisor", flag)}
	}
	return kind, nil
}
