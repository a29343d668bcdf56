//go:build !linux

package changes

import (
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func DiscardAny(s *statedir.Dir, _, _ string) error { return nil }

func CollectWorkspace(*statedir.Dir, string) error { return nil }
