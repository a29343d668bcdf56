// Package version names this build.
package version

import (
	"cmp"
	"runtime/debug"
	"sync"
)

// packaged is set by the linker.
var packaged string

// Name is the version of the package, or else of the module.
var Name = sync.OnceValue(func() string {
	module := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return cmp.Or(packaged, module, "(devel)")
})
