//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox/landlock"
)

// ownNetwork runs a command with a network and processes of its own.
var ownNetwork = []string{"unshare", "-cnpf", "--keep-caps", "--mount-proc", "--kill-child", "sh", "-c",
	`ip link set lo up; exec 3<&0; setpriv --inh-caps=-all --ambient-caps=-all "$@" <&3 3<&- & wait $!`, "sh"}

// newLandlockUser returns a user whose commands have a network and processes of their own, as the sandbox will not.
func newLandlockUser(t *testing.T) *user {
	if err := landlock.Check(); err != nil {
		t.Skip(err)
	}
	u := newUser(t)
	u.need("unshare", "setpriv", "ip")
	u.enter = ownNetwork
	return u
}

// await is a shell function that waits for a command to succeed.
const await = `await() { for i in $(seq 400); do "$@" >/dev/null 2>&1 && return; sleep 0.025; done; return 1; }
`

func TestAutoFallsBackOnLandlock(t *testing.T) {
	u := newLandlockUser(t)
	u.enter = nil
	const job = ` cordon run -- sh -c 'echo x >made'; test ! -e made; cordon apply last; rm made`
	for _, host := range [][3]string{
		{":", "without namespaces", "a seccomp filter"},
		{"mount --bind /dev/null /proc/uptime", "", "/proc are masked"},
		{"echo 0 >/proc/sys/user/max_user_namespaces", "", "sysctl -w user.max_user_namespaces"}, // of the test's own user namespace
		{"mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "without mount", "AppArmor"},
	} {
		r := u.withMounts(host[0], host[1]+job).exits(0).says("using isolation: landlock", host[2])
		if strings.Count(r.stderr, "landlock") != 1 {
			t.Error(r)
		}
		u.wantProtection("isolation", "enforced", "landlock")
		u.withMounts(host[0], host[1]+" cordon doctor").exits(0).says("fallback", "for the stronger namespaces")
	}
	// A workload could use up a count, and so choose the next run's isolation.
	u.withMounts("echo 0 >/proc/sys/user/max_net_namespaces", "cordon run -- true").exits(125).says("as many namespaces")
	u.sh("without namespaces cordon run --isolation namespaces -- true").exits(125)
}

func TestLandlockStopsForWhatItCannotKeep(t *testing.T) {
	u := newLandlockUser(t)
	u.ok("git init -q")
	u.contract("isolation: landlock\nnested: true")
	u.run("true").exits(125).says("nested needs namespaces")
	u.contract("isolation: landlock\nfiles: {workspace: live}")
	u.run("touch made").exits(125).says("add covers under waive")
	u.contract("isolation: landlock\nfiles: {workspace: live}\nwaive: [covers]")
	u.run("touch made").exits(0)
	u.ok("test -e made")
	u.wantProtection("covers", "waived", "none")
}

func TestToolsWorkUnderLandlock(t *testing.T) {
	long(t)
	u := newLandlockUser(t)
	u.need("git", "python3", "node", "npm", "gcc", "make", "curl", "vim", "script")
	u.contract("isolation: landlock\nlimits: {cpu: 1}\nnetwork: {allow: [api.test:8080, localhost:8080], resolve: {api.test: 127.0.0.1}, publish: [3000]}")
	u.write("package.json", `{"scripts": {"test": "node test.js"}}`)
	u.write("test.js", `const server = require("http").createServer((_, reply) => reply.end("own")).listen(80, async () => {
		const text = async url => (await fetch(url)).text()
		console.log(await text("http://localhost"), await text("http://api.test:8080/page"), await text("http://other.test").catch(e => e.cause.code),
			Object.keys(require("os").networkInterfaces()).join(), (await require("dns").promises.resolve4("api.test")).length)
		process.exit()
	})`)
	u.write("page", "served")
	u.write("main.c", "int main(void) { return 0; }")
	u.write("job", `git mv page moved; git commit -qam move; make -s main; ./main; npm --silent --offline test; nproc
		curl -fsS localhost:8080/page; echo; python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'
		script -qec 'vim -u NONE -c "normal ityped" -c wq note' /dev/null >/dev/null; cat note
		python3 -m http.server 3000 >/dev/null 2>&1 & until [ -e stop ]; do sleep 0.02; done`)
	u.sh(await + `git init -q; git add .; git commit -qm first; python3 -m http.server 8080 >/dev/null 2>&1 & await curl -f localhost:8080
		cordon run -- sh -e job >~/out & await curl -f localhost:3000/note
		cordon pause >&2; cordon resume >&2; cordon exec last -- touch stop || [ $? = 137 ] # the run may end first, and the command with it
		wait $!; cat ~/out; cordon apply last >&2; git log -1 --format=%s
		git worktree add -q ../linked; cd ../linked; cordon trust >&2; cordon run -- git commit -q --allow-empty -m linked; cordon apply last >&2; git log -1 --format=%s`).
		exits(0).prints("own served ECONNREFUSED lo 1\n1\nserved\n[1]\ntyped\nmove\nlinked")
}

func TestARunUnderLandlockIsRecovered(t *testing.T) {
	u := newLandlockUser(t)
	u.need("pgrep")
	// The second time the warden dies too, so the next command has to end the workload.
	for _, doomed := range []string{"$!", "$! $(pgrep -P $! -f cordon-warden)"} {
		u.sh(await+`cordon run --isolation landlock -- sh -c 'echo kept >made; echo $TMPDIR; exec setsid -w sleep 600' >~/out & await pgrep -f '^sleep 600'
			doomed="`+doomed+`"; kill -STOP $doomed; kill -KILL $doomed; wait $! || true
			cordon diff last; await not pgrep -f '^sleep 600'; test ! -e "$(cat ~/out)"`).exits(0).says("+kept", "cut off")
	}
}

const mainJob = `cordon run -- sh -c 'git mv docs manual && go test ./app && git commit -am move'
	test -e docs; cordon diff last; cordon apply last; test -e manual/page; git log -1 --format=%s; cordon show last`

func (u *user) makeGoProject() {
	u.write("go.mod", "module example.test/app\n\ngo 1.22\n")
	u.write("app/app.go", "package app\n")
	u.write("docs/page", "text")
	u.ok("git init -q; git add .; git commit -qm first")
}

func TestTheMainJobWhereNamespacesAreRefused(t *testing.T) {
	long(t)
	u := newLandlockUser(t)
	u.need("git", "go")
	u.makeGoProject()
	u.finish(u.command("without", "namespaces", "sh", "-ec", mainJob)).exits(0).says("using isolation: landlock", "example.test/app", "\nmove\n")
}
