//go:build linux

package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// seedRepo commits what the workspace has, dated so that git trusts its index.
func (u *user) seedRepo() {
	u.Helper()
	u.need("git")
	u.ok(`mkdir -p src; echo one >src/a; find . -type f -exec touch -d '1 hour ago' {} +; git init -q; git add .; git commit -qm first`)
}

// largeIgnored makes an ignored folder, big, that has too many entries to be copied.
const largeIgnored = `echo big >>.gitignore; for d in $(seq 20); do mkdir -p big/$d; (cd big/$d; touch $(seq 40)); done`

func TestStartReadsNoFileAgainAndLittleOfAnIgnoredFolder(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok(largeIgnored + `; mkdir -p big/20/deep src secrets/sub; echo one >src/a; echo made-up >.env; touch -d '1 hour ago' src/a`)
		u.contract(`files: {hide: [.env, "secrets/**", "*.pem"], protect: ["deploy/**", "**/*.tf"]}`)
		u.ok("sleep 0.1; cordon run -- true")
		watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		must(u, err)
		defer unix.Close(watch)
		for _, path := range []string{"big/20/deep", "src/a", ".env"} {
			_, err := unix.InotifyAddWatch(watch, u.ws+"/"+path, unix.IN_OPEN|unix.IN_ACCESS)
			must(u, err)
		}
		events := make([]byte, 4096)
		u.run("cat src/a").prints("one")
		if n, err := unix.Read(watch, events); !errors.Is(err, unix.EAGAIN) {
			u.Fatalf("the run opened what it had no need of: %d bytes of events, %v", n, err)
		}
		u.run("ls big/20/deep").exits(0)
		_, err = unix.Read(watch, events) // the watch does see through the overlay
		must(u, err)
	})
}

func TestGitStatusStaysClean(t *testing.T) {
	eachUser(t, func(u *user) {
		u.write(".env", "made-up")
		u.write("keys/tracked", "made-up")
		u.contract(`files: {hide: [.env, absent.key, "keys/**"], protect: ["deploy/**"]}`)
		u.seedRepo()
		const status = "git status --porcelain --ignored"
		u.run(status + "; not cat .env").prints("")
		u.run(status+"; not cat .env", "--copy").prints("")
		running := u.pausedRun(status)
		u.sh(status).prints("")
		running.kill()
		u.sh(status).prints("")
		u.run(`echo two >>src/a; git commit -qam second`, "--apply").exits(0)
		u.sh(status + "; git show --format= --name-only; cat .env").prints("src/a\nmade-up")
	})
}

func TestCommitsFromElsewhere(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.seedRepo()
		u.ok(`git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add ../origin sub; git commit -qm sub; git worktree add -q ../linked`)
		for i, dir := range []string{"src", "../linked", "sub", "../linked/src"} {
			u.sh(fmt.Sprintf(`cd %s; cordon run -- sh -ec 'echo x >n%[2]d; git add n%[2]d; git commit -qm inside%[2]d'
				test "$(git log -1 --format=%%s)" != inside%[2]d
				cordon apply last; git fsck --no-progress --no-dangling; git status --short .; git log -1 --format=%%s`, dir, i)).prints(fmt.Sprint("inside", i))
		}
		u.run(`cd sub; git commit -q --allow-empty -m from-above`, "--apply").exits(0)
		u.sh(`cd sub; git fsck --no-progress; git log -1 --format=%s`).prints("from-above")
	})
}

func TestRenameOverAFileInHome(t *testing.T) {
	eachUser(t, func(u *user) {
		u.write("../.app.json", "host")
		u.run(`mkdir ~/.app.lock; echo one >~/.app.json; echo two >~/.app.json.tmp; mv ~/.app.json.tmp ~/.app.json; rmdir ~/.app.lock`).exits(0)
		u.run(`cat ~/.app.json`).prints("two")
		u.sh(`cat ~/.app.json`).prints("host")
	})
}

func TestGoBuildsOfflineAndWarm(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("go")
		const module = "module example.test/dep\n\ngo 1.21\n"
		var archive bytes.Buffer
		writer := zip.NewWriter(&archive)
		for name, text := range map[string]string{"go.mod": module, "dep.go": "package dep\n\nconst N = 1\n"} {
			file, err := writer.Create("example.test/dep@v1.0.0/" + name)
			must(u, err)
			fmt.Fprint(file, text)
		}
		must(u, writer.Close())
		for suffix, text := range map[string]string{"zip": archive.String(), "mod": module, "info": `{"Version":"v1.0.0"}`} {
			u.write("../proxy/example.test/dep/@v/v1.0.0."+suffix, text)
		}
		u.write("go.mod", "module example.test/m\n\ngo 1.21\n\nrequire example.test/dep v1.0.0\n")
		u.write("m.go", "package m\n\nimport \"example.test/dep\"\n\nconst N = dep.N\n")
		u.setenv("GOMODCACHE", u.home+"/modules")
		u.ok(`GOPROXY=file://$HOME/proxy GOSUMDB=off go mod download example.test/dep; rm -r ~/proxy`)
		const listing = `find ~/modules -printf '%p %s %C@\n' | sort`
		const unlinked = `find ~/modules -printf '%p %s %m %T@\n' | sort` // a new link to a file moves its ctime
		first := u.ok(unlinked)
		u.run("true").exits(0)
		u.sh(unlinked).prints(first)
		before := u.ok(listing)
		u.run("go build -v ./...").exits(0).says("example.test/dep")
		u.run("go build -v ./... 2>&1").prints("")
		u.run("go clean -modcache || true; test ! -e ~/go/pkg/mod/example.test").exits(0)
		u.sh(listing).prints(before)
	})
}

func TestCachesAreCopyOnWrite(t *testing.T) {
	eachUser(t, func(u *user) {
		sum := sha512.Sum512([]byte("a"))
		dir, name := fmt.Sprintf(".npm/_cacache/content-v2/sha512/%x/%x", sum[:1], sum[1:2]), fmt.Sprintf("%x", sum[2:])
		u.write("../"+dir+"/"+name, "a")
		u.write("package-lock.json", `{"integrity": "sha512-`+base64.StdEncoding.EncodeToString(sum[:])+`"}`)
		u.ok(`cd; mkdir -p .cargo/registry .cache/pip; echo //registry.test/:_authToken=made-up | tee .npmrc .cargo/credentials.toml .npm/_cacache/index .cargo/registry/f .cache/pip/f`)
		u.run(fmt.Sprintf(`cd; printf b >>%[1]s/%[2]s; mv %[1]s %[1]s.moved; printf c >.cargo/registry/own; not grep -rs made-up .`, dir, name)).exits(0)
		u.run(fmt.Sprintf(`cd; cat %s.moved/%s .cargo/registry/own`, dir, name)).prints("abc")
		u.sh(fmt.Sprintf(`cd; cat %s/%s; ls .cargo/registry`, dir, name)).prints("af")
	})
}

func TestSSHAcceptsItsConfiguration(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("ssh")
		u.write("../ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
		u.write("../ssh/ssh_config.d/site.conf", "Host git.test\n  Port 2222\n")
		u.run("ssh -G git.test").exits(0).says("hostname git.test")
		u.withMounts("mount --bind ~/ssh /etc/ssh", "cordon run -- ssh -G git.test").exits(0).says("port 2222")
	})
}

func TestRenameAnExistingFolder(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("python3", "node")
		u.write("src/deep/b", "two\n")
		u.seedRepo()
		for _, step := range [][2]string{
			{"lib", "git mv src lib"},
			{"py", `python3 -c 'import os; os.rename("lib", "py")'`},
			{"js", `node -e 'fs.renameSync("py", "js")'`},
			{"again", `echo three >js/deep/c; rm js/deep/c; python3 -c 'import os; os.rename("js", "x"); os.rename("x", "again")'`},
		} {
			u.run(step[1], "--apply").exits(0)
			u.sh("ls; cat */a */deep/*").prints(step[0] + "\none\ntwo")
		}
	})
}

func TestFilesOfOtherOwnersAreStaged(t *testing.T) {
	t.Run("own", func(t *testing.T) {
		u := newUser(t)
		u.write("shared/file", "old\n")
		u.run("echo new >>shared/file").exits(0)
		u.wantProtection("workspace", "enforced", "overlay")
	})
	if os.Geteuid() != 0 {
		return // only root can hand out other owners and groups
	}
	const other = ordinaryID + 1
	t.Run("secondary group", func(t *testing.T) {
		u := newUser(t)
		u.credential.Groups = []uint32{other}
		u.write("shared/file", "old\n")
		u.ok(fmt.Sprint(largeIgnored, "; chgrp -R ", other, " shared big"))
		u.run("echo new >>shared/file", "--apply").exits(0)
		u.run("echo new >>big/1/1").fails().says("another owner or group", "--copy")
		u.run("echo new >>big/1/1", "--copy").exits(0)
		u.cordon("apply", "last", "--include-held").exits(0)
		u.sh("cat shared/file big/1/1; stat -c %g shared/file big/1/1 | uniq").prints(fmt.Sprint("old\nnew\nnew\n", other))
	})
	t.Run("root in another user's workspace", func(t *testing.T) {
		u := newUserWith(t, nil)
		u.write("shared/file", "old\n")
		u.ok(fmt.Sprint("chown -R ", other, " ."))
		u.run("echo new | tee -a shared/file >added", "--apply").exits(0)
		u.sh("cat shared/file; stat -c %u shared/file added | uniq").prints(fmt.Sprint("old\nnew\n", other))
	})
}

func TestConflictLosesNeitherVersion(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok("echo base | tee both other")
		u.run("echo agent | tee both other").exits(0)
		u.ok("echo mine >both")
		u.cordon("apply", "last").exits(1).says("conflict: both")
		u.sh("cat both other").prints("mine\nbase")
		u.cordon("diff", "last").exits(0).says("+agent")
		u.sh("cordon apply last other; cat both other").prints("mine\nagent")
		u.sh("cordon apply last --force; cat both other").prints("agent\nagent")
		u.sh("cordon undo last; cat both other").prints("mine\nbase")
	})
}

func TestHeldFilesWaitForConsent(t *testing.T) {
	const paths = ".git/hooks/pre-commit .git/config .envrc .vscode/tasks.json .claude/settings.json src/.envrc deploy/prod cordon.yaml"
	const write = `for p in ` + paths + `; do mkdir -p $(dirname $p); echo '# %s' >>$p; done`
	eachUser(t, func(u *user) {
		u.contract(`files: {protect: ["deploy/**"]}`)
		u.seedRepo()
		for _, mark := range []string{"first", "second"} { // new files, then existing ones
			u.run(fmt.Sprintf(write, mark) + "; echo " + mark + " >plain").exits(0)
			u.cordon("apply", "last").exits(0).says(strings.Fields(paths)...).says("--include-held")
			u.sh("grep -ls " + mark + " " + paths + " plain || true").prints("plain")
			u.cordon("apply", "last", "--include-held").exits(0)
			u.sh("grep -L " + mark + " " + paths + " || true").prints("")
			u.cordon("trust").exits(0)
		}
		u.run("git add .envrc; git commit -qm env").exits(0).says("change held files", ".envrc")
	})
}
