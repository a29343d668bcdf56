package gitconfig

import (
	"os"
	"slices"
	"testing"
)

func TestEffectiveAgreesWithGit(t *testing.T) {
	home := newHome(t)
	for _, args := range [][]string{
		{"init", "-b", "topic/a", "job/app"},
		{"-C", "job/app", "-c", "user.name=A", "-c", "user.email=a@example.test", "commit", "--allow-empty", "-m", "first"},
		{"-C", "job/app", "worktree", "add", "../../linked"},
		{"-C", "job/app", "remote", "add", "origin", "https://example.test/team/app"},
		{"-C", "job/app", "config", "extensions.worktreeConfig", "true"},
		{"-C", "job/app", "config", "include.path", "../shared"},
		{"-C", "linked", "config", "--worktree", "from.worktree", "1"},
	} {
		if _, err := git(home, args...); err != nil {
			t.Fatal(args, err)
		}
	}
	global := "[include]\npath = ~/absent\n"
	for i, condition := range []string{
		"gitdir:~/job/", "gitdir:~/job", "gitdir:./job/", "gitdir:app/.git", "gitdir:app/.git/", "gitdir:JOB/", "gitdir/i:JOB/", "gitdir:{job,x}/", "gitdir:/", "gitdir:j?[a-c]/*/",
		"onbranch:topic/", "onbranch:topic", "onbranch:*", "onbranch:linked/", "unknown:x",
		"hasconfig:remote.*.url:https://example.test/**", "hasconfig:remote.*.url:https://example.test/*",
	} {
		name := string(rune('a' + i))
		global += "[includeIf \"" + condition + "\"]\npath = " + name + "\n"
		write(t, home+"/"+name, "[from]\n"+name)
	}
	write(t, home+"/.gitconfig", global)
	write(t, home+"/system", "[from]\nsystem")
	write(t, home+"/.config/git/config", "[from]\nxdg")
	write(t, home+"/job/app/shared", "[from]\nshared")
	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "Include.Path")
	t.Setenv("GIT_CONFIG_VALUE_0", home+"/b")
	t.Setenv("GIT_CONFIG_PARAMETERS", `'A.B.C'='it'\''s' 'a.old=1' 'a.flag'=`)
	common := home + "/job/app/.git"
	compare := func() {
		for dir, config := range map[string]Config{
			home:              Effective("", ""),
			home + "/job/app": Effective(common, common),
			home + "/linked":  Effective(common+"/worktrees/linked", common),
		} {
			want, err := gitList(dir)
			if err != nil || !sameSettings(config.Settings, want) {
				t.Errorf("in %s:\n%v\ngit has\n%v, %v", dir, config.Settings, want, err)
			}
		}
	}
	compare()
	config := Effective(common, common)
	for _, file := range []string{home + "/absent", home + "/f", common + "/../shared", common + "/config.worktree"} {
		if !slices.Contains(config.Files, file) {
			t.Errorf("%s is not among %q", file, config.Files)
		}
	}
	if !slices.Contains(config.Inactive, Setting{"from.f", "true", home + "/f", Global}) {
		t.Errorf("inactive: %v", config.Inactive)
	}
	t.Setenv("GIT_CONFIG_GLOBAL", home+"/a")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	compare()
}

func TestIncludesEnd(t *testing.T) {
	home := newHome(t)
	write(t, home+"/.gitconfig", "[include]\npath=.gitconfig\npath=.gitconfig\npath=.gitconfig\npath=.gitconfig\npath="+os.DevNull)
	write(t, home+"/.git/config", "[core]\nhooksPath = ~/../hooks\nattributesFile = a/../b\npager =")
	config := Effective(home+"/.git", "")
	for key, want := range map[string]string{"core.hooksPath": home + "/../hooks", "core.attributesfile": "/top/a/../b", "core.pager": "", "core.absent": ""} {
		if got, ok := config.Path(key, "/top"); got != want || ok != (want != "") {
			t.Errorf("%s: %q, %v", key, got, ok)
		}
	}
}
