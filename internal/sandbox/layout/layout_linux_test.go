package layout

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestFollow(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.MkdirAll(top+"/a/b", 0o755), os.Symlink("a/b", top+"/near"),
		os.Symlink(top+"/near", top+"/far"), os.Symlink("loop", top+"/loop")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		path, want string
		links      int
	}{
		{"/a/./b/", "/a/b", 0},
		{"/near/..", "/a", 1},
		{"/far/absent/x", "/a/b/absent/x", 2},
		{"/loop", "/loop", 40},
	} {
		if real, links := Follow(top + c.path); real != top+c.want || len(links) != c.links {
			t.Errorf("%s: %s through %d links, want %s through %d", c.path, real, len(links), c.want, c.links)
		}
	}
}
