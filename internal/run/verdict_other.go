//go:build !linux

package run

import (
	"github.com/cordon-run/cordon/internal/store"
)

// findReadableKey finds none, as no sandbox runs on this system.
func (s *Site) findReadableKey(store.Run, string, []string) string { return "" }
