//go:build !linux

package changes

import "github.com/cordon-run/cordon/internal/runs/statedir"

// Recover has nothing to do, as no run starts on this system.
func Recover(s *statedir.Dir) error { return nil }

func DiscardAny(s *statedir.Dir, _, _ string) error { return nil }

func CollectWorkspace(*statedir.Dir, string) error { return nil }

func CollectDisks(*statedir.Dir) error { return nil }
