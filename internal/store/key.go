package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/proof"
)

func hostKey(home string) (proof.Seed, error) {
	if path := os.Getenv("CORDON_KEY_FILE"); path != "" {
		seed, err := readKey(path)
		if err != nil {
			return proof.Seed{}, fmt.Errorf("CORDON_KEY_FILE: %w", err)
		}
		return seed, nil
	}
	path := filepath.Join(home, "host.key")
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

// makeKey links a finished file into place. Of several processes that race,
// one wins, and none sees half a key.
func makeKey(path string) error {
	var seed proof.Seed
	rand.Read(seed[:])
	f, err := os.CreateTemp(filepath.Dir(path), ".host.key-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(proof.MarshalPrivateKey(seed))
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(path))
}
