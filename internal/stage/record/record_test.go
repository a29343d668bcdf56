package record

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func written(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "record")
	if err := Write(path, "not UTF-8: \xff", true); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOnlyTheSameFormatIsRead(t *testing.T) {
	path := written(t)
	for format, want := range map[int]error{Format - 1: ErrNewer, Format: nil, Format + 1: ErrOlder} {
		var got string
		err := ReadFormat(path, format, &got)
		if !errors.Is(err, want) || (got == "not UTF-8: \xff") != (want == nil) {
			t.Errorf("format %d: got %q, %v", format, got, err)
		}
	}
}

func TestNoDamagedRecordIsRead(t *testing.T) {
	path := written(t)
	whole, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1
		for _, content := range [][]byte{flipped, whole[:i]} {
			if err := os.WriteFile(path, content, 0o600); err != nil {
				t.Fatal(err)
			}
			if err := Read(path, new(string)); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrEmpty) {
				t.Fatalf("with damage at byte %d: %v", i, err)
			}
		}
	}
}
