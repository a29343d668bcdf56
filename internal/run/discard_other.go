//go:build !linux

package run

func (s *Site) discardAny(_, _ string) error { return nil }

func (s *Site) collectWorkspace(string) error { return nil }
