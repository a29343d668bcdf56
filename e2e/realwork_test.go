//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// realServe serves a folder on loopback, and returns its host and port.
func (u *user) realServe(dir string) string {
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	u.Cleanup(server.Close)
	return fmt.Sprint("localhost:", server.Listener.Addr().(*net.TCPAddr).Port)
}

func TestRealOwnGoBuild(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUserWith(t, nil) // who can read the modules that built this test
	u.need("go")
	modules, err := exec.Command("go", "env", "GOMODCACHE").Output()
	must(t, err)
	u.setenv("GOMODCACHE", strings.TrimSpace(string(modules)))
	source, err := filepath.Abs("..")
	must(t, err)
	u.setenv("SOURCE", source)
	u.ok(`for f in go.mod go.sum internal; do cp -R "$SOURCE/$f" .; done`)
	u.write("presets/main.go", `package main
import ("fmt"; "github.com/cordon-run/cordon/internal/rules/contractfile")
func main() { fmt.Println(contractfile.Presets()) }`)
	cache, err := exec.Command("go", "env", "GOCACHE").Output() // so that it compiles Cordon's packages, and not all their libraries again
	must(t, err)
	u.contract("files: {write: [%[1]q]}\nenv: {set: {GOCACHE: %[1]q}}", strings.TrimSpace(string(cache)))
	u.cordon("run", "--apply", "--", "go", "build", "-o", "list", "./presets").exits(0)
	u.sh("./list").exits(0).says("anthropic")
}

func TestRealGitClone(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("git")
		u.ok(`cd ..; git init -q origin; cd origin; echo hello >README; git add .; git commit -qm first; git update-server-info`)
		host := u.realServe(u.home + "/origin/.git")
		clone := "git clone -q http://" + host + "/ app; git -C app log --format=%s"
		u.run(clone).fails()
		u.run(clone, "--allow", host).prints("first")
		u.cordon("apply", "last", "--include-held").exits(0)
		u.sh(`cd app; cat README; git status --short; git fsck --no-progress`).prints("hello")
	})
}

func TestRealNpmInstall(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.need("node", "npm", "tar")
		host := u.realServe(u.home + "/registry")
		u.write("../package/package.json", `{"name": "greet", "version": "1.0.0", "bin": "cli.js", "scripts": {"postinstall": "echo built >built"}}`)
		u.write("../package/cli.js", "#!/usr/bin/env node\nconsole.log('hello')\n")
		u.write("../registry/greet", `{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greet", "version": "1.0.0", "bin": {"greet": "cli.js"}, "hasInstallScript": true, "dist": {"tarball": "http://`+host+`/greet.tgz"}}}}`)
		u.ok(`cd ..; tar czf registry/greet.tgz package`)
		u.write("package.json", `{"dependencies": {"greet": "1"}}`)
		u.write(".npmrc", "registry=http://"+host+"/\naudit=false\nupdate-notifier=false\n")
		u.run("npm install", "--allow", host).exits(0).says("added 1 package")
		u.cordon("apply", "last").exits(0)
		u.sh(`node_modules/.bin/greet; cat node_modules/greet/built`).prints("hello\nbuilt")
	})
}

func TestRealPython(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("python3")
		u.write("../site/n", "12")
		u.write("job.py", `import getpass, multiprocessing, socket, sqlite3, sys, tempfile, urllib.request
if __name__ == "__main__":
    getpass.getuser(), socket.gethostbyname(socket.gethostname()), tempfile.TemporaryFile()
    with multiprocessing.Pool(2) as pool:
        total = sum(pool.map(abs, range(int(urllib.request.urlopen(sys.argv[1]).read()))))
    db = sqlite3.connect("out.db")
    db.executescript(f"pragma journal_mode=wal; create table t as select {total}")
    print(*db.execute("select * from t").fetchone())
`)
		host := u.realServe(u.home + "/site")
		u.run("python3 job.py http://"+host+"/n", "--allow", host).prints("66")
	})
}
