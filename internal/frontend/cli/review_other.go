//go:build !linux

package cli

func (a *app) showChanges(string) error { return nil }
