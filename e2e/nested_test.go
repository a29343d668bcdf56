//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestWithoutNestingTheRefusalNamesTheKey(t *testing.T) {
	u := newUser(t)
	u.need("bwrap")
	u.run("bwrap --bind / / true").fails().says("nested: true")
	u.contract("nested: true\ncommands: [sh]")
	u.run("true").exits(125).says("commands", "nested")
}

func TestANestedSandboxStaysInsideTheRun(t *testing.T) {
	u := newUser(t)
	u.need("bwrap", "curl", "unshare", "mount")
	m := u.netServe("127.0.0.1", netHTTP)
	u.write("private", "hidden text")
	u.write("../outside", "hidden text")
	u.write("../sdk/a", "shown")
	u.contract("nested: true\nfiles: {hide: [private], read: [~/sdk]}\nnetwork: {allow: ['api.test:%d'], resolve: {api.test: 127.0.0.1}}", m.port)
	u.run(fmt.Sprintf(`inner="bwrap --unshare-all --share-net --bind / / --proc /proc --dev /dev"
		$inner curl -s http://api.test:%d/inner
		not $inner curl -s http://other.test:%[1]d/
		$inner sh -c 'echo made >made'
		unshare -Urm sh -c 'umount private; umount -l ~/sdk; mount -o remount,bind,rw ~/sdk; echo changed >~/sdk/a; cat private ~/outside | not grep hidden' 2>/dev/null`, m.port)).
		exits(0).prints("hello").says("blocked other.test")
	u.netHeard(m, "/inner")
	u.sh("cat ../sdk/a; test ! -e made").exits(0).prints("shown")
	u.cordon("show", "last").says("nested", "given up are Landlock")
	u.sh("cordon apply last; cat made").prints("made")
}

func TestANestedRunMakesNoSetuidFileOnTheHost(t *testing.T) {
	u := newUser(t)
	u.need("bwrap")
	u.ok("mkdir ~/out")
	u.contract("nested: true\nfiles: {write: [~/out]}")
	u.run("bwrap --bind / / --bind ~/out /tmp sh -c 'touch /tmp/a; chmod 4750 /tmp/a'").exits(0)
	u.sh("stat -c %a ~/out/a").prints("750")
}

func TestChromiumKeepsItsSandboxInANestedRun(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("chromium")
	const browse = `chromium --headless --disable-gpu --disable-background-networking --dump-dom 'data:text/html,<p>shown'`
	u.run(browse).fails()
	u.contract("nested: true")
	u.run(browse).exits(0).says("<p>shown</p>")
}

// The image has little but links, and takes PostgreSQL from /usr. The container has one user, which the server will not have be root.
func TestADockerClientStartsPostgreSQLInANestedRun(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("podman", "crun", "curl", "psql", "jq")
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(servers) == 0 {
		u.need("initdb")
	}
	u.ok(`mkdir -p root/etc root/usr root/tmp; cd root; ln -s usr/bin usr/lib usr/lib64 .
		echo postgres:x:999:999::/tmp:/bin/sh >etc/passwd; tar --owner=999 --group=999 -cf ../image.tar .; cd ..; rm -r root`)
	u.write("container.json", fmt.Sprintf(`{"Image": "db", "HostConfig": {"NetworkMode": "host", "Binds": ["/usr:/usr:ro"]}, "Env": ["PATH=%s:/usr/bin"],
		"Cmd": ["unshare", "--map-user=999", "--map-group=999", "sh", "-c", "initdb -N -A trust /tmp/db && exec postgres -D /tmp/db -k /tmp"]}`, strings.Join(servers, ":")))
	u.contract("nested: true")
	u.run(`podman system service -t0 "$DOCKER_HOST" &
		api() { curl -sSf --unix-socket "${DOCKER_HOST#unix://}" "http://docker/v1.41$@"; }
		until api /_ping >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
		api '/images/create?fromSrc=-&repo=db' -H 'Content-Type: application/x-tar' --data-binary @image.tar >&2
		id=$(api /containers/create --json @container.json | jq -r .Id)
		api /containers/$id/start -X POST
		until psql -h 127.0.0.1 -U postgres -Atc 'select 6 * 7' 2>/dev/null; do
			api /containers/$id/json | jq -e .State.Running >/dev/null || { podman logs $id; exit 1; }
			sleep 0.2
		done`).exits(0).prints("42")
}

func TestTheShareOfProcessorsHolds(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("python3", "taskset")
		u.contract("limits: {cpu: 1}")
		// However busy the machine is, two spinners cannot use more processor time than has passed.
		u.run(`taskset -c 0-1023 python3 -c '
import os, time
began = time.monotonic()
for _ in range(2):
    if os.fork() == 0:
        while time.process_time() < 0.5: pass
        os._exit(0)
os.wait(); os.wait()
print(time.monotonic() - began > 0.85)'`).prints("True")
		u.sh("cordon show last | grep ^cpu").says("enforced")
	})
}

func TestIsolationIsNeverWeakenedUnderACatalog(t *testing.T) {
	u := newCatalogUser(t)
	u.write("../org/work.yaml", "version: 1\nisolation: namespaces\nlimits: {cpu: 1}\n")
	u.catalogInstall(1, catalogAnyone)
	u.run("true").exits(0)
	u.sh("cordon show last | grep ^isolation").says("namespaces")
	for _, weaker := range []string{"auto", "landlock"} {
		u.catalogRefuses("CONTRACT_WIDENED", u.run("true", "--isolation", weaker))
	}
	for key, text := range map[string]string{"isolation": "isolation: auto", "nested": "nested: true", "limits.cpu": "limits: {cpu: 1.5}"} {
		u.contract("%s", text)
		u.catalogRefuses("CONTRACT_WIDENED", u.run("true")).says(key)
	}
}
