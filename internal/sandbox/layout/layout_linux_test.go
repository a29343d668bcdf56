package layout

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestGitSettings(t *testing.T) {
	home := t.TempDir()
	if err := os.WriteFile(home+"/work", []byte("[user]\nname = Work\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"[user]\n\tname = A B  # note\n":                             "A B",
		"\ufeff[User] Name=\" A;\\\"B\\\" \"\r\n":                    ` A;"B" `,
		"[user]\nname = A\\\nB\n":                                    "AB",
		"[user]\nname = A\n; name = B\n[user \"x\"]\nname = C\n":     "A",
		"[user]\nname = A\n[include]\npath = work\n":                 "Work",
		"[include]\npath = config\n[user]\nname = A\n":               "A",
		"[includeIf \"gitdir:~/job/\"]\npath = ~/work\n":             "Work",
		"[includeIf \"gitdir/i:JOB/\"]\npath = ~/work\n":             "Work",
		"[user]\nname = A\n[includeIf \"gitdir:~/x/\"]\npath=work\n": "A",
	} {
		if err := os.WriteFile(home+"/config", []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		settings := gitSettings{home: home, gitDir: home + "/job/app/.git", values: map[string]string{}}
		settings.read(home+"/config", 0)
		if settings.values["user.name"] != want {
			t.Errorf("%q: %q, want %q", text, settings.values["user.name"], want)
		}
	}
}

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
