//go:build !linux

package reviewkey

import (
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// findReadableKey finds none, as no sandbox runs on this system.
func findReadableKey(*statedir.Dir, store.Run, string, []string) string { return "" }
