package gitconfig

import (
	"maps"
	"os"
	"testing"
)

const origin = "[remote \"origin\"]\n\turl = ../a\n"

func TestWhatIsHarmless(t *testing.T) {
	for text, want := range map[string]bool{
		"remote = origin":                            true,
		"pushRemote = .":                             true,
		"merge = refs/heads/a/b":                     true,
		"rebase":                                     true,
		"description = \"a\\nb\"":                    true,
		"vscode-merge-base = origin/main":            true,
		"remote = folder":                            false,
		"remote = ../a":                              false,
		"remote = host:a":                            false,
		"remote = ../a\nremote = origin":             false,
		"merge = refs/pull/1/head":                   false,
		"merge = refs/heads/a\nmerge = refs/heads/b": false,
		"rebase = interactive":                       false,
		"mergeOptions = -s evil":                     false,
		"vscode-merge-base = --output=a":             false,
		"description = \x1b[2J":                      false,
		"rebase\n?":                                  false,
		"[branch \"a.remote\x00\"]\ndescription = a": false,
	} {
		rest, harmless := SplitHarmless([]byte(origin + "[branch \"a\"]\n" + text + "\n"))
		if (string(rest) == origin) != want || (len(harmless) > 0) != want {
			t.Errorf("%q: rest %q, harmless %q", text, rest, harmless)
		}
	}
}

func TestEditsAgreeWithGit(t *testing.T) {
	home := newHome(t)
	ours := []byte("# mine\n" + origin)
	write(t, home+"/file", string(ours))
	for _, step := range [][2]string{
		{"branch.a.B.remote", "origin"},
		{"branch.a.B.merge", "refs/heads/a#1"},
		{`branch.q"\.description`, " one\n[core]\n\tpager = \"x\" ; \\"},
		{"branch.a.B.pushRemote", "origin"},
		{"branch.a.B.remote", "."},
		{`branch.q"\.description`, ""},
		{"branch.a.B.merge", ""},
	} {
		args := []string{"config", "--file", "file", step[0], step[1]}
		if step[1] == "" {
			args = []string{"config", "--file", "file", "--unset", step[0]}
		}
		if _, err := git(home, args...); err != nil {
			t.Fatal(err)
		}
		theirs, _ := os.ReadFile(home + "/file")
		ours = SetHarmless(ours, map[string]string{step[0]: step[1]})
		write(t, home+"/ours", string(ours))
		got, _ := gitList(home, "--file", "ours")
		want, _ := gitList(home, "--file", "file")
		rest, harmless := SplitHarmless(theirs)
		_, ourHarmless := SplitHarmless(ours)
		if !sameSettings(got, want) || string(rest) != "# mine\n"+origin || !maps.Equal(harmless, ourHarmless) {
			t.Errorf("after %q: %q; git wrote %q, whose rest is %q", step, ours, theirs, rest)
		}
	}
}

func TestSetHarmlessIgnoresTheRest(t *testing.T) {
	const text = origin + "[branch \"url\"]\r\n  remote=../b\r\n"
	got := SetHarmless([]byte(text), map[string]string{
		"core.pager": "x", "remote.origin.url": "", "branch.a.remote": "../b", "branch.url.remote": "origin",
		"branch.a\"]\n[core.rebase": "true", "branch.a.rebase\npager": "true", "branch..rebase": "true", "": "x",
	})
	if string(got) != text {
		t.Errorf("%q", got)
	}
}
