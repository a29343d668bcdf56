//go:build !linux

package run

import (
	"os"
)

func userName() string { return os.Getenv("USER") }

func userHome() string {
	home, _ := os.UserHomeDir()
	return home
}

func findWorkspace(dir string) (string, error) { return dir, nil }

// syncFolder has nothing to secure, as nothing is installed on this system.
func syncFolder(string) error { return nil }

func undumpable() error { return nil }

func (s *Site) hold(string) (release func(), err error) { return func() {}, nil }
