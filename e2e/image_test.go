//go:build linux

package e2e

import (
	"archive/tar"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon-run/cordon/internal/runs/images/imagetest"
)

// imageLayer has some of the host's programs with their libraries, and nothing else: no /etc, /tmp or /dev.
func (u *user) imageLayer(programs string) []byte {
	u.need("ldd", "tar")
	return []byte(u.sh(`for name in ` + programs + `; do echo /usr/bin/$name; ldd /usr/bin/$name | grep -o '/[^ ]*'; done | sort -u | tar -ch --hard-dereference -T -`).exits(0).stdout)
}

const imagePrograms = "sh cat ls id mkdir rm mv ln chmod chown stat sleep head"

// imageArchive saves a small image with more entries as ../image.tar.
func (u *user) imageArchive(programs string, env []string, more ...imagetest.Entry) {
	u.write("../image.tar", string(imagetest.Archive("app:1", env, u.imageLayer(programs), imagetest.Tar(more...))))
}

const savedImage = "image: docker-archive:../image.tar\n"

func imageLink(name, target string) imagetest.Entry {
	return imagetest.Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func TestAnImageReplacesTheHostsSystem(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.need("git", "curl")
		m := u.webServe("h1", webOK)
		u.write("../sdk/a", "granted")
		u.ok("git init -q; mkdir ~/decoy; echo 'echo host' >~/decoy/tool; chmod +x ~/decoy/tool")
		u.setenv("PATH", u.getenv("PATH")+":"+u.home+"/decoy")
		u.setenv("JAVA_HOME", "/usr")
		u.setenv("CFLAGS", "-O2")
		decoy := u.home + "/decoy"
		u.imageArchive(imagePrograms+" git curl", []string{"FROM=image", "HOME=/elsewhere", "GOPATH=/go"}, imagetest.File("marker", "in the image"),
			imageLink("etc/resolv.conf", "/run/absent"), imageLink("proc", decoy), imageLink("dev", decoy), imageLink(".cordon", decoy), imageLink("tmp", decoy))
		u.webContract(m, `{host: api.test, port: PORT, methods: [GET]}`, savedImage+"files: {read: [~/sdk, /usr/bin/env]}")
		u.run(`cat /marker ~/sdk/a; echo " $FROM ${JAVA_HOME-no} ${CFLAGS-no} ${GOPATH-no} $HOME $(id -u)"
			test ! -e /usr/bin/tar; test ! -e /etc/os-release; test ! -e ~/decoy; env id -un >/dev/null
			for path in /marker /new /etc/passwd /dev/new /.cordon/new; do if (: >$path) 2>/dev/null; then exit 9; fi; done
			curl -sS $URL; curl -s $OTHER || echo blocked
			echo kept >~/note; echo staged >made; git add made; git commit -qm made; git log --format=%an`).
			prints("in the imagegranted image no no no " + u.home + " " + u.ok("id -u") + "\nok\nblocked\nTest User")
		u.sh(`test ! -e made; cordon apply last; cat made; ls ~/decoy`).prints("staged\ntool")
		u.run("cat ~/note").prints("kept")
		u.cordon("run", "--", "tool").exits(127).says("none of the host's")
		u.cordon("why", "/marker").exits(0).says("read-only", "the image's")
		u.cordon("why", "/usr/bin/tar").exits(1).says("has no such path")
		live := u.live()
		u.cordon("exec", live.id, "--", "cat", "/marker").prints("in the image")
	})
}

func TestAnImageNeedsNoShell(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.imageArchive("id", nil)
	u.setenv("USER", "ann")
	u.cordon("run", "--image", "docker-archive:../image.tar", "--", "id", "-un").prints(u.ok("id -un 2>/dev/null | grep -v '^[0-9]' || echo ann"))
	u.cordon("run", "--image", "https://a.test/b", "--", "id").exits(125).says("--image", "not the name of an image")
}

func TestAnImagesLinksAndFoldersMeetTheHosts(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("ln -s home ../../linked")
	u.setenv("HOME", u.top+"/linked")
	u.imageArchive(imagePrograms, nil, imageLink("usr/share", "data"), imagetest.File("usr/data/own", "the image's"), imageLink("etc/hosts", "absent"))
	u.ok("mv ../image.tar .")
	u.contract("image: docker-archive:image.tar\nuser: root\nfiles: {read: [/usr/share/common-licenses]}")
	u.run("ls /usr/share/; test -f ~/.gitconfig").prints("common-licenses\nown")
	u.sh("ls ~/.local/state/cordon/projects/*/reaches/*/layers/*").prints("lock") // it changed nothing
	u.run("echo spoilt >image.tar").exits(0)
	u.cordon("apply", "last").says("held")
	u.run("cat /etc/hosts").exits(0).says("localhost")
}

func TestAnImageIsPinnedAtTrust(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	login := base64.StdEncoding.EncodeToString([]byte("ann:" + madeUp))
	registry, system := &imagetest.Registry{}, u.imageLayer("sh")
	m := u.webServe("h1", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Basic "+login {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}, "registry.test")
	proxy := u.webProxy("plain", m, "Basic "+base64.StdEncoding.EncodeToString([]byte("bea:made-up-proxy-password")))
	u.setenv("PROXY_LOGIN", "bea:made-up-proxy-password")
	u.write("../.docker/config.json", fmt.Sprintf(`{"auths": {"registry.test": {"auth": %q}}}`, login))
	first := registry.Push("v1", []string{"VERSION=first"}, system)
	u.write("cordon.yaml", fmt.Sprintf("version: 1\nimage: registry.test/app:v1\nnetwork: {proxy: %q, proxy_auth: 'env:PROXY_LOGIN', ca_files: [../ca.pem]}\n", proxy.URL))
	u.run("true").exits(125).says("+image: registry.test/app:v1")
	u.cordon("check").exits(0).says("has not been pulled")
	u.cordon("why", "/usr").exits(1).says("has not been pulled")
	u.cordon("trust", "--image", "registry.test/app:v1").exits(1).says("has not been trusted")
	if n := len(proxy.requests()); n > 0 {
		u.Fatalf("%d requests before the contract was trusted", n)
	}
	u.cordon("trust").exits(0).says("pulling", "pinned registry.test/app:v1 to "+first)
	second, asked := registry.Push("v1", []string{"VERSION=second"}, system), len(m.requests())
	u.run("echo $VERSION").prints("first")
	if len(m.requests()) != asked {
		u.Fatal("a run asked the registry for an image that it had")
	}
	u.sh("cordon proof export last -o ../proof; grep -rq " + first + " ../proof").exits(0)
	u.cordon("gc", "--images").exits(0).says("removed 1 image")
	u.run("echo $VERSION").prints("first").says("pulling")
	u.cordon("trust").exits(0).says(second + ", in place of " + first)
	u.run("echo $VERSION").prints("second")
	u.cordon("gc", "--json").exits(0).says(first)
	u.sh("grep -rq -e " + login + " -e " + madeUp + " ~/.local/state").exits(1)

	u.write("../.docker/config.json", `{"credsStore": "planted"}`)
	u.write("bin/docker-credential-planted", "#!/bin/sh\ntouch ~/ran")
	u.sh("chmod +x bin/*; PATH=$PWD/bin:$PATH cordon trust").exits(1).says("docker-credential-planted is not on PATH")
	u.ok("test ! -e ~/ran")
}

func TestRootKeepsALayer(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.imageArchive(imagePrograms, nil, imagetest.File("srv/a", "1"), imagetest.File("srv/b", "2"), imagetest.File("srv/d/c", "3"), imagetest.File("srv/e/f", "4"))
		u.ok("mkdir ~/out")
		u.contract(savedImage + "user: root\nfiles: {write: [~/out]}\nlimits: {disk: 20MiB}")
		sees := func(want string) {
			u.Helper()
			u.run(`cd /srv; echo $(ls -R . /new 2>&1 | while read -r name; do echo "${name##*: }"; done)`).prints(want)
		}
		u.run(`id -un; mkdir -p /new/x; : >/new/x/y; rm /srv/a; rm -r /srv/d; mv /srv/e /srv/g
			for file in /srv/s ~/out/s made; do : >$file; chown 7:7 $file; chmod 6755 $file; done; test ! -w /.cordon/refusals`).prints("root")
		u.sh(`cordon apply last; stat -c '%a %u' made ~/out/s; find ~/.local/state -type f -perm /6000`).prints(strings.TrimSpace(strings.Repeat("755 "+u.ok("id -u")+"\n", 2)))
		u.run(`rm /new/x/y /srv/s; mkdir /srv/d; : >/srv/d/n; chmod 500 /srv/d`).exits(0)
		u.run(`rm /srv/b; rm -r /srv/g`).exits(0)
		const kept = ".: d ./d: n /new: x /new/x:"
		sees(kept)
		u.sh("cordon show last | grep ^image").says("sha256:", "what earlier runs changed")

		u.run("head -c 15000000 /dev/zero >/srv/big; head -c 15000000 /dev/zero >/srv/bigger; sleep 30").exits(137).says("limits.disk")
		killed := u.live()
		killed.does(": >/srv/half")
		killed.end(syscall.SIGKILL)
		sees(kept)

		apart, clashing := u.live(), u.live()
		apart.does(": >/srv/apart")
		clashing.does("echo theirs >/srv/both; : >/srv/lost")
		u.run("test ! -e /srv/apart; echo ours >/srv/both").exits(0)
		for _, l := range []*liveRun{apart, clashing} {
			must(u, l.in.Close())
			l.status()
		}
		u.hears(clashing.background, `not kept: another run has changed "/srv/both"`)
		u.run("cat /srv/both; ls /srv").prints("ours\napart\nboth\nd")
		u.sh("ls ~/.local/state/cordon/projects/*/reaches/*/layers/*").prints("1\nlock")

		u.run("ls /srv", "--allow", "other.test").prints("a\nb\nd\ne")
		u.cordon("gc", "--layers").exits(0).says("1 layer")
		u.run("ls /srv").prints("a\nb\nd\ne")
	})
}

func TestRootKeepsALayerOnGVisorToo(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("runsc")
	u.imageArchive(imagePrograms, nil, imagetest.File("srv/a", "1"))
	u.contract(savedImage + "user: root\nisolation: gvisor")
	u.run("rm /srv/a; id -u >/srv/b; chown 7 /srv/b; chmod 4755 /srv/b").exits(0)
	u.run("ls /srv; cat /srv/b").prints("b\n0")
	u.sh("find ~/.local/state -type f -perm /6000").prints("")
	u.run("true", "--isolation", "landlock").exits(125).says("image")
}

func TestAVerifierHasTheImageAsItWasPulled(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	check := imagetest.File("usr/local/bin/check", "#!/usr/bin/sh\nread -r word </rule; test $word = pulled && test -e made\n")
	check.Mode = 0o755
	u.imageArchive(imagePrograms, nil, check, imagetest.File("rule", "pulled\n"))
	u.contract(savedImage + "user: root\nverify: [{name: strict, run: [check]}, {name: build, run: [sh, -ec, 'check; : >/rule'], profile: build}]")
	u.run(": >other; echo 'exit 0' >/usr/local/bin/check; echo changed >/rule", "--apply").exits(123)
	u.run(": >made", "--apply").exits(0)
	u.ok("test -e made; test ! -e other")
}

func TestNoRecipeChoosesAnImage(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.imageArchive(imagePrograms, []string{"FROM=image"}, imageLink("bin", "usr/bin"))
	agent := newBuilder(u, "sandbox_tools: [shell]\nimage: docker-archive:"+u.home+"/image.tar\n")
	for _, b := range []*builder{agent, agent.asOperator()} {
		for _, recipe := range []fields{nil, {"contract": "version: 1\nsandbox_tools: [shell]"}} {
			s := b.provision(recipe)
			s.prints("shell", fields{"command": "echo $FROM"}, "image\n")
			s.close("")
		}
		b.refusesRecipe(fields{"contract": "version: 1\nsandbox_tools: [shell]\nimage: oci:/other"}, "image")
	}
}

func TestOnlyTheClassChoosesAnImageUnderACatalog(t *testing.T) {
	u := newCatalogUser(t)
	u.imageArchive(imagePrograms, []string{"FROM=image"})
	u.write("../org/work.yaml", "version: 1\nimage: docker-archive:~/image.tar\n")
	u.catalogInstall(1, catalogAnyone)
	u.run("echo $FROM").prints("image")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("true", "--image", "oci:other"))
	u.contract("limits: {time: 1m}")
	u.run("echo $FROM").prints("image")
	u.contract(savedImage + "user: root")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("true")).says("user:")
}

func TestInitOffersTheDevcontainersImage(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.webServe("plain", webOK)
	name := fmt.Sprintf("localhost:%d/dev:1", m.port)
	for _, c := range []struct{ file, text, says string }{
		{".devcontainer/devcontainer.json", "\ufeff// a comment\n{\"image\": \"" + name + "\", /* another */}", "names the image " + name},
		{".devcontainer.json", `{"image": "` + name + `", "features": {}}`, "features are not installed"},
		{".devcontainer.json", `{"build": {"dockerfile": "Dockerfile"}}`, "only a Dockerfile"},
		{".devcontainer.json", `{"image": "a\nnested: true"}`, "not offered"},
		{".devcontainer.json", `{"image": "oci:/"}`, "not offered"},
		{".devcontainer.json", `{"image": `, "not valid JSON"},
	} {
		u.write(c.file, c.text)
		u.cordon("init").exits(0).says(c.says)
		if offered := strings.Contains(u.ok("cat cordon.yaml"), "\n# image: "+name+"\n"); offered != strings.Contains(c.text, name) {
			u.Errorf("%s: offered is %v", c.text, offered)
		}
		u.ok("cordon check | not grep -e ^image -e ^nested; rm -r cordon.yaml .devcontainer*")
	}
	if len(m.requests()) > 0 {
		u.Error("init pulled an image that only the repository named")
	}
	u.imageArchive("sh", []string{"FROM=image"})
	u.cordon("init", "--image", "docker-archive:../image.tar").exits(0)
	u.run("echo $FROM").prints("image")
}

// The package has what real ones do: a user of its own, files of other owners, a setuid program and a read-only file.
func TestAPackageInstalledInDebianServesTheNextRun(t *testing.T) {
	long(t)
	t.Parallel()
	debian, err := os.ReadFile(os.Getenv("CORDON_TEST_DEBIAN"))
	if err != nil {
		t.Skip("needs a tar of debootstrap's root in CORDON_TEST_DEBIAN")
	}
	u := newUser(t)
	u.need("dpkg-deb")
	u.ok(`mkdir -p ~/mirror ~/package/DEBIAN ~/package/usr/bin; cd ~/package
		printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: Test <user@example.test>\nDescription: greets\n' >DEBIAN/control
		printf '#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter -g greeter /var/lib/greeter\nchmod u+s /usr/bin/greet\n' >DEBIAN/postinst
		printf '#!/bin/sh\necho hello from $(id -un greeter)\n' >usr/bin/greet; chmod 555 usr/bin/greet; chmod 755 DEBIAN/postinst
		dpkg-deb -b . ../mirror/greeter.deb; cd ../mirror
		{ cat ../package/DEBIAN/control; echo Filename: greeter.deb; echo Size: $(stat -c %s greeter.deb); echo SHA256: $(sha256sum <greeter.deb | cut -c-64); } >Packages`)
	mirror := u.webServe("plain", http.FileServer(http.Dir(u.home+"/mirror")).ServeHTTP)
	registry := &imagetest.Registry{}
	registry.Push("stable", nil, debian, imagetest.Tar(imagetest.File("etc/apt/sources.list", fmt.Sprintf("deb [trusted=yes] http://api.test:%d/ ./\n", mirror.port))))
	u.webContract(mirror, `"api.test:PORT"`, fmt.Sprintf("image: localhost:%d/debian:stable\nuser: root", u.webServe("plain", registry.ServeHTTP).port))
	u.run("apt-get update; apt-get install -y greeter").exits(0)
	u.run("greet; dpkg --audit").prints("hello from greeter")
	u.sh("command -v greet || find ~/.local/state/cordon/images -name greet; find ~/.local/state -type f -perm /6000").prints("")
}
