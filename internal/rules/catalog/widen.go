package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Narrow gives own the restrictions of class, and refuses it if it then grants anything that class does not.
func Narrow(class, own *contract.Contract) error {
	own.Inherit(class)
	own.KeepInspected(class)
	if wider := Widenings(class, own); len(wider) > 0 {
		return refuse(Widened, "this would widen the catalog's contract:\n%s", strings.Join(wider, "\n"))
	}
	return own.CheckStaged()
}

// CheckAllow refuses endpoints, written as for --allow, that class does not allow already.
func CheckAllow(class *contract.Contract, specs []string) error {
	for _, spec := range specs {
		rule, err := contract.ParseRule(spec)
		if err != nil {
			return fmt.Errorf("--allow: %w", err)
		}
		if !class.Network.AllowsAll(rule) {
			return refuse(Widened, "--allow %s would widen the catalog's contract", rule)
		}
	}
	return nil
}

// CheckPublish refuses ports, written as for --publish, that class does not publish already.
func CheckPublish(class *contract.Contract, ports []string) error {
	for _, text := range ports {
		port, err := contract.ParsePort(text)
		if err != nil {
			return fmt.Errorf("--publish: %w", err)
		}
		if !slices.Contains(class.Network.Publish, port) {
			return refuse(Widened, "--publish %d would widen the catalog's contract", port)
		}
	}
	return nil
}

// Widenings lists by key whatever next may allow that old does not.
func Widenings(old, next *contract.Contract) []string { return contract.Widenings(old, next) }
