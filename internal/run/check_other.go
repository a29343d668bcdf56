//go:build !linux

package run

import (
	"github.com/cordon-run/cordon/internal/contract"
)

// Check has no host to hold a contract against, away from Linux.
func (s *Site) Check(*contract.Contract, Place) ([]string, error) {
	return []string{"paths and commands were not checked, as runs need Linux"}, nil
}

// Audit reads no source away from Linux, where no run could use it.
func (s *Site) Audit(c *contract.Contract, _ Place) (Audit, error) {
	a := Audit{Conceal: func(text string) string { return text }}
	if len(c.Secrets) > 0 {
		a.Warnings = []string{"secrets were not resolved, as runs need Linux"}
	}
	return a, nil
}

// WhyPath needs the host on which the run would be.
func (s *Site) WhyPath(*contract.Contract, Place, string) (Answer, error) {
	return Answer{}, &InputError{Msg: "explaining a path needs Linux"}
}

func (s *Site) checkServer(_ *contract.Contract, t *contract.Target) error {
	return &InputError{Msg: "the target " + t.Name + " is a command, and its sandbox needs Linux", Hint: "run that server yourself, and give its url"}
}
