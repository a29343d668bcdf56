//go:build !unix

package statefile

import "os"

// MakePrivateDir relies on the access list that dir inherits.
func MakePrivateDir(dir string) error { return os.MkdirAll(dir, 0o700) }
