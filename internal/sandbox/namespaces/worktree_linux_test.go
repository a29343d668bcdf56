package namespaces

import (
	"strings"
	"testing"
)

func TestWorktreesStayInTheWorkspace(t *testing.T) {
	need(t, "git")
	alsoAsUser(t)
	for name, parts := range map[string][]string{"plain": nil, "with a part": {"mods"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, "git init -q; mkdir mods src; echo a >src/a; git add .; git commit -qm one", parts...).start()
			refused := func(script string) {
				t.Helper()
				got := w.inside(script)
				if !strings.Contains(got, "refused a worktree at /tmp/w:") || !strings.Contains(got, "inside the workspace") || !strings.Contains(got, "\nstatus ") {
					t.Errorf("%s printed %q", script, got)
				}
			}
			for _, script := range []string{
				"git worktree add /tmp/w",
				"mkdir /tmp/w; git worktree add --detach --lock /tmp/w",
				"cd src; git worktree add --no-checkout -b other ../../tmp/w",
				"cd /tmp; git -C /ws -C src -c alias.new='worktree add -d' new ../../tmp/w",
				"ln -s /tmp out; git worktree add -d out/w",
			} {
				refused(script)
				w.expect("test ! -e /tmp/w; test ! -e .git/worktrees/w; git worktree list | wc -l", "1")
			}
			w.expect("cd src; git worktree add -q ../in w; git worktree add -q ../mods/deep; git worktree move ../in ../mods/moved; cat ../mods/*/src/a", "a\na")
			refused("git worktree move mods/moved /tmp/w")
			w.expect("git -C mods/moved status --short; git clone -q . /tmp/clone; git -C /tmp/clone worktree add -q /tmp/w2", "")
		})
	}
}
