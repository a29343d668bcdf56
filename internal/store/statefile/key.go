// Package statefile makes the state folder and its small files, such as private keys.
//
// A file appears whole or not at all, and is synced with its folder. The package
// assumes a local file system, and checks the folder's owner and mode only on Unix.
package statefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// LoadOrMakeKey reads the private key at path, and first makes one if there is none.
func LoadOrMakeKey(path string) (proof.Seed, error) {
	seed, err := ReadKey(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return seed, err
	}
	if err := makeKey(path); err != nil {
		return proof.Seed{}, err
	}
	return ReadKey(path)
}

// ReadKey reads the private key at path.
func ReadKey(path string) (proof.Seed, error) {
	f, err := os.Open(path)
	if err != nil {
		return proof.Seed{}, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 16<<10))
	if err != nil {
		return proof.Seed{}, err
	}
	seed, err := proof.ParsePrivateKey(text)
	if err != nil {
		return proof.Seed{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return seed, nil
}

// makeKey leaves a key at path. Of several processes that race, one wins.
func makeKey(path string) error {
	if _, err := GenerateKey(path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return hostfs.Sync(filepath.Dir(path))
}

// GenerateKey writes a new private key to path, which must not exist.
func GenerateKey(path string) (seed proof.Seed, err error) {
	rand.Read(seed[:])
	return seed, Place(path, proof.MarshalPrivateKey(seed), os.Link)
}

// Place has place put a finished file at path, so that nobody sees half of it.
func Place(path string, content []byte, place func(from, to string) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := place(f.Name(), path); err != nil {
		return err
	}
	return hostfs.Sync(filepath.Dir(path))
}
