package initproc

import (
	"fmt"
	"os"
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox/namespaces/filter"
)

// becomeStrict loads the filter that forbids forking. Init cannot put it on the
// thread that forks the workload, so the child does, before any other code runs.
// Packages are initialised on a locked thread, so this one also executes.
func becomeStrict(path string, argv []string) int {
	_, err := filter.Load(filter.Strict(), 0)
	if err == nil {
		err = syscall.Exec(path, argv, os.Environ())
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", path, err)
	return 126
}
