//go:build !linux

package changes

import (
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Recover has nothing to do, as no run starts on this system.
func Recover(s *statedir.Dir) error { return nil }
