package standin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const keyFile = "stand-in.key"

// NewKey returns a random key.
func NewKey() (key Key) {
	_, _ = rand.Read(key[:]) // it never fails
	return key
}

// KeyFor returns a workspace's key. It comes from one in the state folder, which is made on first use.
func KeyFor(stateDir, workspace string) (Key, error) {
	path := filepath.Join(stateDir, keyFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) != len(Key{}) { // a power cut can leave it empty
		data, err = makeKey(path, err == nil)
	}
	if err != nil {
		return Key{}, fmt.Errorf("open the key for stand-ins: %w", err)
	}
	return Key(data).For("workspace " + workspace), nil
}

// makeKey links a whole file into place, so that of two first runs both get the winner's key.
func makeKey(path string, damaged bool) ([]byte, error) {
	if damaged {
		_ = os.Remove(path)
	}
	key := NewKey()
	temporary := path + "." + rand.Text()
	defer os.Remove(temporary)
	if err := os.WriteFile(temporary, key[:], 0o600); err != nil {
		return nil, err
	}
	if err := os.Link(temporary, path); errors.Is(err, fs.ErrExist) {
		if other, _ := os.ReadFile(path); len(other) == len(key) {
			return other, nil
		}
	} else if err != nil { // a file system without hard links
		return key[:], os.Rename(temporary, path)
	}
	return key[:], nil
}
