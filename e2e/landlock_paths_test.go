//go:build linux

package e2e

import "testing"

func TestWhatALandlockRunWritesNamesTheWorkspace(t *testing.T) {
	u := newLandlockUser(t)
	u.need("git")
	u.ok("git init -q; echo one >f; git add f; git commit -qm first")
	u.run(`git worktree add -q wt -b side; ln -s "$PWD/f" link; echo "ROOT=$PWD" >settings`, "--isolation", "landlock", "--apply").exits(0)
	u.sh("readlink link; cat settings").prints(u.ws + "/f\nROOT=" + u.ws)
	u.sh("cordon gc; cd wt; echo two >g; git add g; git commit -qm mine; git -C .. log -1 --format=%s side").exits(0).says("mine")
}

func TestALandlockRunReadsItsCopyByThePathOutside(t *testing.T) {
	u := newLandlockUser(t)
	u.write("src/a", "host")
	u.write("private", "hidden text")
	u.write("where", u.ws)
	u.contract("isolation: landlock\nfiles: {hide: [private]}")
	u.run(`ws=$(cat where); echo copy >src/a; cat "$ws/src/a"; cat "$ws/private" 2>/dev/null | not grep hidden`).prints("copy")
	u.cordon("run", "--", "echo", "/tmp/text").prints("/tmp/text")
}

func TestAContinuedRunStaysOnGVisor(t *testing.T) {
	u := newUser(t)
	u.need("runsc")
	u.run("echo one >a", "--isolation", "gvisor").exits(0)
	u.run("cat a", "--continue", "last").prints("one")
	u.sh("cordon show last | grep ^isolation").says("gvisor")
}
