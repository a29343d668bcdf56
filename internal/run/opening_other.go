//go:build !linux

package run

// Settle has nothing to do, as no run starts on this system.
func (s *Site) Settle() error { return nil }
