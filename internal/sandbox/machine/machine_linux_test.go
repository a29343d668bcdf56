package machine

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
)

func TestBounds(t *testing.T) {
	const none, gib = math.MaxInt64, 1 << 30
	for _, c := range []struct {
		size          Size
		memory, tasks int64
	}{
		{Size{16 * gib, none, 32768}, 12 * gib, 24576},
		{Size{256 * gib, none, none}, 248 * gib, 32768},
		{Size{256 * gib, 10 * gib, 1024}, 9 * gib, 768},
	} {
		if memory, tasks := c.size.MemoryBound(), c.size.TaskBound(); memory != c.memory || tasks != c.tasks {
			t.Errorf("%+v: %d bytes and %d tasks", c.size, memory, tasks)
		}
	}
	if large, small, full := DiskReserve(1000*gib, 500*gib), DiskReserve(20*gib, 10*gib), DiskReserve(1000*gib, 4*gib); large != 10*gib || small != gib || full != gib {
		t.Errorf("reserves of %d, %d and %d", large, small, full)
	}
}

func TestGroupLimit(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{"a/v2": "100\n", "a/b/v2": "max\n", "memory/v1": "200\n"} {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for membership, want := range map[string]int64{"0::/a/b\n": 100, "0::/c\n": math.MaxInt64, "4:memory:/docker/1\n0::/a\n": 200, "": math.MaxInt64} {
		if got := groupLimit(root, membership, "memory", "v1", "v2"); got != want {
			t.Errorf("%q: %d, want %d", membership, got, want)
		}
	}
}
