package contractfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestALockPinsAndGrantsNothing(t *testing.T) {
	dir, digests := t.TempDir(), map[string]bool{}
	load := func(lock string) (pin string, err error) {
		const text = "version: 1\nlock: a.lock\ntargets: {notes: {mcp: {command: [x]}, environment: sandbox}}\ntools: {find: {target: notes, name: \"a b\"}}\n"
		if os.WriteFile(filepath.Join(dir, "a.yaml"), []byte(text), 0o600) != nil || os.WriteFile(filepath.Join(dir, "a.lock"), []byte(lock), 0o600) != nil {
			t.Fatal("cannot write the files")
		}
		c, err := Load(filepath.Join(dir, "a.yaml"), dir)
		if err != nil {
			return "", err
		}
		digests[c.Digest()] = true
		return c.Tool("find").Pin, nil
	}
	for _, digit := range []string{"1", "2"} {
		want := "sha256:" + strings.Repeat(digit, 64)
		if pin, err := load(string(Lock{"notes": {"a b": want, "get_token": want, "api_key": want}}.Text())); pin != want {
			t.Errorf("the pin is %q: %v", pin, err)
		}
	}
	if _, err := load("version: 1\nnetwork: {allow: [a.test]}\n"); err == nil || len(digests) != 2 {
		t.Errorf("a lock with a grant gave %v; there were %d digests", err, len(digests))
	}
}
