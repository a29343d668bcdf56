//go:build linux

package e2e

import (
	"testing"

	"github.com/cordon-run/cordon/internal/runs/images/imagetest"
)

const onGVisor = "isolation: gvisor\n"

// sayKernel prints gVisor on that kernel alone.
const sayKernel = "grep -q ' 9p ' /proc/mounts && test -e /.cordon/control && echo gVisor"

func gvisorUser(t *testing.T, contract string) *user {
	u := newUser(t)
	u.need("runsc")
	u.contract("%s%s", onGVisor, contract)
	return u
}

func TestGVisorIsCertified(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("runsc")
	u.cordon("certify", "host", "--isolation", "gvisor").exits(0).says("PASS  kernel", " 0 failed, 0 not run")
}

func TestGVisorRunsRealTools(t *testing.T) {
	u := gvisorUser(t, "files: {write: [~/out]}")
	u.need("git", "python3", "gcc", "make")
	u.ok("mkdir ~/out; git init -q; git add .; git commit -qm first; echo 'int main() { return 0; }' >m.c")
	u.run(sayKernel+`; id -u; ls m.c; make -s m; ./m; python3 -c 'print(6 * 7)'; cp m ~/out; chmod 4755 ~/out/m
		git add m.c; git commit -qm second; not git worktree add /tmp/fix`).exits(0).says("gVisor\n"+u.ok("id -u")+"\nm.c\n42\n", "refused a worktree")
	u.wantProtection("isolation", "enforced", "gvisor, a kernel of its own: runsc ")
	u.cordon("apply", "last").exits(0)
	u.sh("git log -1 --format=%s; stat -c %a ~/out/m").prints("second\n755")
}

func TestGVisorSaysWhatItCannotDo(t *testing.T) {
	u := gvisorUser(t, "nested: true")
	u.run("true").exits(125).says("nested does not work with isolation: gvisor")
	u.contract(onGVisor)
	// An empty file stands in for a runsc that does not work.
	const broken = `: >~/empty; mount --bind ~/empty "$(command -v runsc)"`
	u.withMounts(broken, "cordon run -- true").exits(125).says("needs runsc", "apt-get install runsc")
	u.withMounts(broken, "cordon doctor").exits(0).says("absent", "apt-get install runsc")
}

func TestGVisorCoversWhatAppearsLater(t *testing.T) {
	u := gvisorUser(t, "files: {workspace: live, hide: [later]}")
	u.sh(`cordon run -- sh -ec 'touch began; while [ ! -e go ]; do sleep 0.05; done
			i=0; while cat later >/dev/null 2>&1; do test $((i += 1)) -lt 100; sleep 0.05; done; ls later' &
		while [ ! -e began ] && kill -0 $!; do sleep 0.05; done; echo private >later; touch go; wait $!`).exits(0).prints("later")
}

func TestGVisorHoldsForRecipesAndDelegations(t *testing.T) {
	u := gvisorUser(t, "")
	u.need("curl")
	u.contract(allHands + onGVisor + "delegation: {depth: 1}")
	u.write("ask.json", `{"name": "shell", "input": "`+sayKernel+`"}`)
	u.run(`id=$(curl -sS -X POST $CORDON_URL/v1/sandboxes | cut -d'"' -f4); curl -sS $CORDON_URL/v1/sandboxes/$id/execute -d @ask.json`).exits(0).says(`gVisor\n`)

	b := newBuilder(u, allHands+onGVisor)
	const shell = "version: 1\nsandbox_tools: [shell]\n"
	b.provision(fields{"contract": shell}).prints("shell", sayKernel, "gVisor\n")
	b.ask(403, "POST", "", fields{"contract": shell + "isolation: namespaces"})
}

func TestGVisorRunsAnImage(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("runsc")
		u.imageArchive(imagePrograms, nil, imagetest.File("srv/e/f", "1"))
		u.contract(savedImage + onGVisor)
		u.run("cat /srv/e/f; ls /.cordon/control; : >made; if (: >/srv/new); then exit 1; fi").exits(0).prints("1/.cordon/control")
		u.contract(savedImage + onGVisor + "user: root")
		u.run("id -u; mv /srv/e /srv/g; echo kept >/srv/new; chown 7:7 /srv/new").exits(0).prints("0")
		u.run("cat /srv/new /srv/g/f").exits(0).prints("kept\n1")
	})
}
