//go:build !linux

package explain

import (
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Check has no host to hold a contract against, away from Linux.
func Check(*statedir.Dir, *contract.Contract, statedir.Place) ([]string, error) {
	return []string{"paths and commands were not checked, as runs need Linux"}, nil
}

// AuditSecrets reads no source away from Linux, where no run could use it.
func AuditSecrets(s *statedir.Dir, c *contract.Contract, _ statedir.Place) (Audit, error) {
	a := Audit{Conceal: func(text string) string { return text }}
	if len(c.Secrets) > 0 {
		a.Warnings = []string{"secrets were not resolved, as runs need Linux"}
	}
	return a, nil
}

// WhyPath needs the host on which the run would be.
func WhyPath(*statedir.Dir, *contract.Contract, statedir.Place, string) (Answer, error) {
	return Answer{}, &statedir.InputError{Msg: "explaining a path needs Linux"}
}

// refusal has no run to refuse, away from Linux.
func refusal(*statedir.Dir, *contract.Contract, statedir.Place) error { return nil }
