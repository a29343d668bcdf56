//go:build !linux

package statedir

import (
	"os"
)

func UserName() string { return os.Getenv("USER") }

func UserHome() string {
	home, _ := os.UserHomeDir()
	return home
}

func findWorkspace(dir string) (string, error) { return dir, nil }

func Undumpable() error { return nil }

func (s *Dir) HoldName(string) (release func(), err error) { return func() {}, nil }
