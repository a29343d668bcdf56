package preset

import (
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Lacking returns the preset for the agent that a command starts, if the contract has none for it.
func Lacking(c *contract.Contract, command []string) string {
	if name := filepath.Base(command[0]); slices.Contains(agents, name) && !Has(c, name) {
		return name
	}
	return ""
}

// Has reports whether a contract has a preset, in any of its ways of signing in.
func Has(c *contract.Contract, name string) bool { return c.Extends(name) || c.Extends(name+"-login") }
