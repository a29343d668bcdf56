//go:build !unix

package store

import "os"

// makePrivateDir relies on the access list that dir inherits.
func makePrivateDir(dir string) error { return os.MkdirAll(dir, 0o700) }

// syncDir does nothing, because Windows cannot flush a folder.
func syncDir(string) error { return nil }
