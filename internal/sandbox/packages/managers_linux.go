package packages

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unicode"
)

// shareGo shares the zip and go.mod files that go.sum has the hashes of. Go unpacks a zip when it first needs it.
func shareGo(s *sharer, lock []byte) {
	for line := range strings.Lines(string(lock)) {
		switch words := strings.Fields(line); {
		case len(words) >= 2 && (words[0] == "go" || words[0] == "toolchain"): // of go.mod or go.work
			shareGoToolchain(s, strings.TrimPrefix(words[1], "go"))
		case len(words) == 3 && strings.HasPrefix(words[2], "h1:"):
			version, modOnly := strings.CutSuffix(words[1], "/go.mod")
			base := "cache/download/" + escapeGo(words[0]) + "/@v/" + escapeGo(version)
			if modOnly && goModHash(s.read(base+".mod")) == words[2] {
				s.add(base + ".mod")
			} else if !modOnly && string(bytes.TrimSpace(s.read(base+".ziphash"))) == words[2] {
				s.add(base + ".zip")
				s.add(base + ".ziphash")
				s.addText(base + ".info")
			}
		}
	}
}

// shareGoToolchain shares a release of Go that the host has downloaded, which is public,
// and the parts of the checksum database by which Go verifies it each time.
func shareGoToolchain(s *sharer, release string) {
	if strings.Count(release, ".") == 1 && !strings.Contains(release, "rc") {
		release += ".0"
	}
	version := "v0.0.1-go" + release + ".linux-" + runtime.GOARCH
	base := "cache/download/golang.org/toolchain/@v/" + version
	if !s.has(base + ".zip") {
		return
	}
	for _, suffix := range []string{".zip", ".ziphash", ".mod"} {
		s.add(base + suffix)
	}
	const database = "cache/download/sumdb/sum.golang.org"
	s.add(database + "/lookup/golang.org/toolchain@" + version)
	s.walk(database+"/tile", s.add)
}

// escapeGo spells a module's path or version as its cache does.
func escapeGo(name string) string {
	var b strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			b.WriteByte('!')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}

func goModHash(goMod []byte) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x  go.mod\n", sha256.Sum256(goMod)))
	return "h1:" + base64.StdEncoding.EncodeToString(sum[:])
}

// shareCargo shares each locked crate, with its entry in the index of the registry that it came from.
func shareCargo(s *sharer, lock []byte) {
	registries := s.list("cache")
	for _, entry := range strings.Split(string(lock), "[[package]]")[1:] {
		fields := map[string]string{}
		for line := range strings.Lines(entry) {
			key, value, _ := strings.Cut(line, "=")
			fields[strings.TrimSpace(key)] = strings.Trim(value, " \"\r\n")
		}
		name := fields["name"]
		// A version begins with a digit, or "a" at "b-1.0" would pass for the crate a-b and get the index entry of a.
		if name == "" || fields["checksum"] == "" || strings.IndexFunc(fields["version"], unicode.IsDigit) != 0 {
			continue
		}
		for _, registry := range registries {
			crate := "cache/" + registry + "/" + name + "-" + fields["version"] + ".crate"
			if !s.has(crate) || fileSum(filepath.Join(s.cache, crate)) != fields["checksum"] {
				continue
			}
			s.add(crate)
			s.addText("index/" + registry + "/config.json")
			s.addText("index/" + registry + "/.cache/" + crateIndexPath(strings.ToLower(name)))
		}
	}
}

func crateIndexPath(name string) string {
	switch len(name) {
	case 1, 2:
		return fmt.Sprintf("%d/%s", len(name), name)
	case 3:
		return "3/" + name[:1] + "/" + name
	}
	return name[:2] + "/" + name[2:4] + "/" + name
}

func fileSum(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}
