// Package early starts the sandbox of "cordon run" before main does.
//
// Go initialises packages in the order of their paths once their imports are
// ready, so this one comes before SQLite and HTTP. The kernel then makes the
// namespaces while those, the contract and the store load.
package early

import (
	"os"

	"github.com/cordon-run/cordon/internal/sandbox"
)

var started *sandbox.Sandbox

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		started = sandbox.Start()
	}
}

// Sandbox returns a sandbox that has been started and not yet given a plan.
func Sandbox() *sandbox.Sandbox {
	box := started
	if started = nil; box == nil {
		return sandbox.Start()
	}
	return box
}
