// Package early starts the sandbox of "cordon run" before main does.
//
// Go initialises packages in the order of their paths once their imports are
// ready, so this one comes before CEL, SQLite and HTTP. The kernel then makes the
// namespaces while those, the contract and the store load.
package early

import (
	"os"

	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
)

var started *spawn.Init

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" && !wantsLandlock(os.Args) {
		started = spawn.Start()
	}
}

func wantsLandlock(args []string) bool {
	for i := 2; i < len(args) && args[i] != "--"; i++ {
		if args[i] == "--isolation=landlock" || args[i] == "landlock" && args[i-1] == "--isolation" {
			return true
		}
	}
	return false
}

// Init returns an init that has been started and not yet given a plan, or nil if none will be needed.
func Init() *spawn.Init {
	box := started
	started = nil
	if box == nil && !wantsLandlock(os.Args) {
		return spawn.Start()
	}
	return box
}
