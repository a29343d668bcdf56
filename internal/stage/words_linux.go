package stage

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// KeysOf lists a map's keys, in no order.
func KeysOf[V any](m map[string]V) []string { return slices.Collect(maps.Keys(m)) }

// ShellWord quotes a word for a shell, if it needs that.
func ShellWord(word string) string {
	plain := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("_-./", r)
	}
	if strings.TrimFunc(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// IsIndexKey reports whether a fact is an entry of git's index.
func IsIndexKey(key string) bool { return strings.HasPrefix(key, KeyIndex) }

// SeenFrom joins without cleaning, since ".." after a link is not the folder before it.
func SeenFrom(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// RemoveIfThere removes a file, which need not exist.
func RemoveIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

const (
	MaxTextSize  = 8 << 20 // a larger file is patched as binary
	MaxPatchSize = 1 << 30 // git apply takes no more, so a larger file is only named
)
