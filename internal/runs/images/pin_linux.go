package images

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A pin says what a name stood for when it was trusted. Each contract file has its own. A name
// from anywhere else, such as a flag, the user's defaults or a catalog, has one for all its uses.
type pin struct {
	File   string `json:"file,omitempty"`
	Image  string `json:"image"`
	Digest string `json:"digest"`
}

func pinDir(s *statedir.Dir) string { return filepath.Join(cacheDir(s), "pins") }

// pinFor returns the pin without its digest, and where it is kept.
func pinFor(s *statedir.Dir, want contract.Image) (p pin, path string) {
	p = pin{Image: want.String()}
	if want.File != "" { // spelled as trust spells it
		p.File = statedir.MainFile(&contract.Contract{Sources: []contract.Source{{Path: want.File}}})
	}
	sum := sha256.Sum256([]byte(p.File + "\x00" + p.Image))
	return p, filepath.Join(pinDir(s), hex.EncodeToString(sum[:16]))
}

func readPin(path string) (p pin) {
	if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &p) != nil || !contract.IsDigest(p.Digest) {
		return pin{}
	}
	return p
}

// Pinned returns the digest that a name is pinned to, or "".
func Pinned(s *statedir.Dir, want contract.Image) string {
	if want.Pin != "" {
		return want.Pin
	}
	_, path := pinFor(s, want)
	return readPin(path).Digest
}

func savePin(s *statedir.Dir, want contract.Image, digest string) error {
	p, path := pinFor(s, want)
	p.Digest = digest
	text, _ := json.Marshal(p) // strings always encode
	if err := os.MkdirAll(pinDir(s), 0o700); err != nil {
		return err
	}
	return statedir.WriteAtOnce(path, text)
}

// TrustCommand returns the command that pins a name anew.
func TrustCommand(want contract.Image) string {
	if want.File == "" {
		return safetext.Command([]string{"cordon", "trust", "--image", want.String()})
	}
	return safetext.Command([]string{"cordon", "trust", "-c", want.File})
}

// livePins returns the digests that are pinned by a contract file that still exists, and those that are pinned by name alone.
// The pin of a file that has gone stays: a file that comes back is still trusted, and must get the same image.
func livePins(s *statedir.Dir) (byFile, otherwise map[string]bool) {
	byFile, otherwise = map[string]bool{}, map[string]bool{}
	entries, _ := os.ReadDir(pinDir(s))
	for _, entry := range entries {
		p := readPin(filepath.Join(pinDir(s), entry.Name()))
		if p.File == "" {
			otherwise[p.Digest] = true
		} else if _, err := os.Lstat(p.File); !errors.Is(err, os.ErrNotExist) {
			byFile[p.Digest] = true
		}
	}
	return byFile, otherwise
}

// UnpinOthers forgets the names that a contract file had before it was trusted as it is.
func UnpinOthers(s *statedir.Dir, c *contract.Contract) {
	entries, _ := os.ReadDir(pinDir(s))
	for _, entry := range entries {
		path := filepath.Join(pinDir(s), entry.Name())
		if p := readPin(path); p.File != "" && p.File == statedir.MainFile(c) && p.Image != c.Image.String() {
			_ = os.Remove(path) // it would only keep an image from gc
		}
	}
}
