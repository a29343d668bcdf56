package store

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/proof"
)

const keyFile = "host.key"

func hostKey(home string) (proof.Seed, error) {
	if path := os.Getenv("CORDON_KEY_FILE"); path != "" {
		seed, err := readKey(path)
		if err != nil {
			return proof.Seed{}, fmt.Errorf("CORDON_KEY_FILE: %w", err)
		}
		return seed, nil
	}
	return keyAt(filepath.Join(home, keyFile))
}

// ReviewerKey returns the key with which the local user approves, and makes it on first use.
func (s *Store) ReviewerKey() (ed25519.PrivateKey, error) {
	seed, err := keyAt(filepath.Join(s.home, "reviewer.key"))
	if err != nil {
		return nil, fmt.Errorf("the local reviewer's key: %w", err)
	}
	return seed.Key(), nil
}

func keyAt(path string) (proof.Seed, error) {
	seed, err := readKey(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return seed, err
	}
	if err := makeKey(path); err != nil {
		return proof.Seed{}, err
	}
	return readKey(path)
}

func readKey(path string) (proof.Seed, error) {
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
		return proof.Seed{}, fmt.Errorf("%s: %w", path, err)
	}
	return seed, nil
}

// makeKey leaves a key at path. Of several processes that race, one wins.
func makeKey(path string) error {
	if _, err := GenerateKey(path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// GenerateKey writes a new private key to path, which must not exist.
func GenerateKey(path string) (seed proof.Seed, err error) {
	rand.Read(seed[:])
	return seed, placeFile(path, proof.MarshalPrivateKey(seed), os.Link)
}

// placeFile has place put a finished file at path, so that nobody sees half of it.
func placeFile(path string, content []byte, place func(from, to string) error) error {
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
	return syncDir(filepath.Dir(path))
}
