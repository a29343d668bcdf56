//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func init() {
	programs["knock"] = func(args []string) { // connects to a socket
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		if err == nil {
			err = unix.Connect(fd, &unix.SockaddrUnix{Name: args[0]})
		}
		fmt.Println(err)
	}
	programs["calls"] = func([]string) { // makes calls that change nothing, and prints the answers
		for _, call := range [][3]uintptr{
			{unix.SYS_GETPID}, {unix.SYS_UNSHARE, unix.CLONE_NEWUSER}, {unix.SYS_MOUNT}, {unix.SYS_KEYCTL}, {unix.SYS_IO_URING_SETUP},
			{unix.SYS_IOCTL, 0, unix.TIOCSTI}, {unix.SYS_SOCKET, unix.AF_VSOCK, unix.SOCK_STREAM}, {unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM},
		} {
			_, _, errno := unix.Syscall(call[0], call[1], call[2], 0)
			fmt.Print(unix.ErrnoName(errno), ",")
		}
	}
}

// socketAt listens at path, and returns a function that says whether anybody has connected.
func (u *user) socketAt(path string) (knocked func() bool) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(u, err)
	u.Cleanup(func() { _ = unix.Close(fd) })
	must(u, errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, 8), os.Chmod(path, 0o777)))
	return func() bool {
		peer, _, err := unix.Accept(fd)
		return err == nil && unix.Close(peer) == nil
	}
}

func TestSocketsInReadableFolders(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.ok("mkdir ~/sdk ~/bin")
		u.setenv("PATH", u.getenv("PATH")+":"+u.home+"/bin")
		for _, path := range []string{u.home + "/sdk/s", u.home + "/bin/s", u.ws + "/s"} {
			knocked := u.socketAt(path)
			for _, wrapper := range []string{"", "without landlock"} {
				for _, mode := range []string{"staged", "readonly"} {
					u.contract("waive: [landlock]\nfiles: {read: [~/sdk], workspace: %s}", mode)
					got := u.ok(wrapper + " cordon run -- knock " + path)
					if knocked() || got != "connection refused" && got != "permission denied" && got != "no such file or directory" {
						u.Fatalf("%s, %s, %q: %s", path, mode, wrapper, got)
					}
				}
				u.contract("waive: [landlock]\nfiles: {read: [~/sdk, %s]}", path)
				u.sh(wrapper + " cordon run -- knock " + path).prints("<nil>")
				if !knocked() {
					u.Fatalf("the granted %s got no connection", path)
				}
			}
		}
		u.wantProtection("unix-sockets", "enforced", "read-only overlays")
	})
}

func TestHostIsAbsent(t *testing.T) {
	eachUser(t, func(u *user) {
		u.setenv("MADE_UP_TOKEN", "made-up")
		u.ok("mkdir ~/.ssh; echo made-up | tee ~/.ssh/id ../../beside; echo here >file")
		u.run(`cat file; for p in ~/.ssh ~/.local/state/cordon ../../beside /run/* /var/lib/dpkg; do test ! -e $p; done`).prints("here")
		u.run(`echo "$TERM-$MADE_UP_TOKEN"`).prints("xterm-")
		u.run(`not grep -as MADE_UP_'T'OKEN /proc/[0-9]*/environ`).prints("")
		u.sh(`cordon run -- sh -c 'ls /proc/$$/fd' 7<~/.ssh/id 9<~`).prints("0\n1\n2")
		u.run(`touch /usr/made`).fails().says("Read-only file system")
		u.run(`touch /tmp/made /var/tmp/made /dev/shm/made`).exits(0)
		u.run(`test ! -e /tmp/made`).exits(0)
	})
}

func TestNoPrivileges(t *testing.T) {
	eachUser(t, func(u *user) {
		u.run(`awk '/^Cap/ { print $2 }' /proc/self/status | sort -u; grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status`).
			prints("0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2")
		u.run("calls").prints(",EPERM,EPERM,ENOSYS,ENOSYS,EPERM,EAFNOSUPPORT,,")
		u.run("ls /proc/1/fd/ /proc/1/root/").fails().says("Permission denied")
		u.run("kill -TERM 1 || true; kill -KILL 1 || true; echo alive").prints("alive")
		if u.isRoot() {
			u.ok(`mkdir ~/sdk; echo open >~/sdk/public; echo made-up | tee ~/sdk/private own; chmod 600 ~/sdk/private own`)
			u.contract("files: {read: [~/sdk]}")
			u.run("cat ~/sdk/private").fails().says("Permission denied")
			u.run("cat ~/sdk/public own").prints("open\nmade-up")
		}
	})
}

func TestToolchainsUnderHome(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok(`cd; tool() { mkdir -p $(dirname $1 $2); printf '#!/bin/sh\ncat ~/%s\n' $2 >$1; chmod +x $1; basename $1 >$2; }
			tool .cargo/bin/one .rustup/toolchains/data; tool .nvm/v1/bin/two .nvm/v1/lib/data; tool .local/pipx/three/bin/three .local/pipx/three/lib/data
			mkdir -p .local/bin .local/share; ln -s ~/.local/pipx/three/bin/three .local/bin
			echo made-up | tee .cargo/credentials.toml .nvm/v1/token .local/share/keyring`)
		u.setenv("PATH", strings.ReplaceAll("~/.cargo/bin:~/.nvm/v1/bin:~/.local/bin:~:", "~", u.home)+u.getenv("PATH"))
		u.run(`one; two; three; not grep -rs made-up ~/.cargo ~/.nvm ~/.local`).prints("one\ntwo\nthree")
		u.run(`touch ~/.cargo/bin/two || mkdir ~/.cargo/bin/two`).fails().says("Read-only file system")
		u.sh("ls ~/.cargo/bin").prints("one")
	})
}

func TestPrivateHome(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("git")
		u.ok(`git config --global credential.helper made-up; echo host >~/.vimrc; mkdir ~/other`)
		u.run(`echo kept >~/note; git config user.name; not git config credential.helper`).prints("Test User")
		u.run(`test ! -e ~/note`, "--workspace", u.home+"/other").exits(0)
		u.run(`cat ~/note`).prints("kept")
		u.contract("name: second\nfiles: {home: [~/.vimrc]}")
		u.run(`test ! -e ~/note; cat ~/.vimrc; echo inside >~/.vimrc`).prints("host")
		u.run(`cat ~/.vimrc`).prints("host")
		u.sh(`cat ~/.vimrc`).prints("host")
	})
}

func TestLinksLeftInThePrivateHome(t *testing.T) {
	eachUser(t, func(u *user) {
		u.run(`ln -sf ~/target/file ~/.gitconfig; for n in .config sdk .npm; do ln -s ~/target ~/$n; done; mkfifo ~/.vimrc; chmod 0 ~`).exits(0)
		u.ok(`cd; mkdir -p target sdk .config/app .npm/_cacache; echo made-up >target/file; echo a >.config/app/rc; echo b >sdk/f; echo c >.vimrc`)
		u.contract("files: {home: [~/.config/app, ~/.vimrc], read: [~/sdk]}")
		u.run(`cd; cat .config/app/rc sdk/f .vimrc; not grep made-up .gitconfig`).prints("a\nb\nc")
		u.sh(`ls -A ~/target; cat ~/target/file`).prints("file\nmade-up")
	})
}

func TestFileGrants(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok(`mkdir ~/sdk ~/out keys cache; echo tool >~/sdk/f; echo made-up | tee ~/sdk/token .env keys/k; echo plain >plain`)
		u.run(`cat ~/sdk/f`).fails().says("No such file")
		u.contract(`files: {read: [~/sdk], write: [~/out, cache], hide: [.env, "keys/**", ~/sdk/token]}`)
		u.run(`cat ~/sdk/f plain; echo direct | tee ~/out/f >cache/f`).prints("tool\nplain")
		u.sh(`cat ~/out/f cache/f`).prints("direct\ndirect")
		u.run(`echo x >~/sdk/f`).fails().says("Read-only file system")
		for _, flags := range [][]string{nil, {"--copy"}} {
			u.run(`not cat .env keys/k ~/sdk/token; not mv .env moved; not ln .env linked; not chmod 644 .env`, flags...).prints("").says("Permission denied")
		}
		u.sh(`cat ~/sdk/f .env`).prints("tool\nmade-up")
	})
}

func TestHiddenFileStaysHiddenWhenItsFolderMoves(t *testing.T) {
	eachUser(t, func(u *user) {
		u.write("conf/deep/key", "made-up")
		u.ok("mkdir store; echo made-up >store/env; ln -s store/env hop; ln -s hop .env")
		for _, flags := range []string{"", "--copy", "live"} {
			mode, next := "staged", "--continue last"
			if flags == "live" {
				mode, flags, next = "live", "", ""
			}
			u.contract("files: {hide: [conf/deep/key, .env], workspace: %s}", mode)
			u.sh("cordon run " + flags + ` -- sh -c 'mv conf moved; mv conf/deep deep; mv store s; rm hop .env
				grep -rs made-up /.cordon; echo plain >conf/new; ln -f conf/new note'`).prints("").says("busy")
			u.sh("cordon run " + next + ` -- sh -c 'cat note; not grep -rs made-up .'`).prints("plain")
			u.sh("cat conf/deep/key").prints("made-up")
		}
	})
}

func TestWorkspaceModes(t *testing.T) {
	eachUser(t, func(u *user) {
		u.seedRepo()
		u.contract("files: {workspace: readonly}")
		u.run("cat src/a; echo x >src/a").fails().says("one", "Read-only file system")
		u.ok("mkdir -p deploy infra/prod; touch .envrc")
		u.contract(`files: {workspace: live, protect: ["deploy/**", infra/prod]}`)
		u.run("echo two >>src/a; git commit -qam live").exits(0)
		for _, path := range []string{".envrc", "deploy/new", ".git/config", ".git/hooks/pre-commit", "cordon.yaml"} {
			u.run("echo planted >>" + path).fails().says("Read-only file system")
		}
		u.run("mv infra moved").fails().says("busy")
		u.sh("cat src/a; git log -1 --format=%s; not grep -r planted .").prints("one\ntwo\nlive")
		u.run("true", "--apply").exits(125).says("needs a staged workspace")
	})
}

func TestGrantsThatReachTooFar(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok("mkdir ~/agent ~/fine; ln -s ~ ~/alias")
		u.socketAt(u.home + "/agent/s")
		u.setenv("SSH_AUTH_SOCK", u.home+"/agent/s")
		u.setenv("CORDON_HOME", u.top+"/var/state")
		for grant, why := range map[string]string{
			"read: [" + u.top + "/var]": "Cordon's state", "write: [" + u.top + "/var/state/stages]": "Cordon's state",
			"read: [~/agent]": "ssh-agent", "write: [~/agent/s]": "ssh-agent", "home: [~/agent]": "ssh-agent",
			"read: [" + u.home + "]": "contains", "read: [~/alias]": "contains", "write: [/proc/sys]": "its own",
		} {
			u.write("../c.yaml", "version: 1\nfiles: {"+grant+"}\n")
			if r := u.run("echo ran", "-c", "../c.yaml").exits(125).says(why); r.stdout != "" {
				u.Fatal(r)
			}
		}
		u.setenv("SSH_AUTH_SOCK", "")
		u.write("../c.yaml", "version: 1\nfiles: {read: [~/alias]}\n")
		u.run("true", "-c", "../c.yaml").exits(125).says("is the home folder")
		u.run("true", "--workspace", u.home).exits(125).says("is the home folder")
		u.write("../c.yaml", "version: 1\nfiles: {read: [~/fine]}\n")
		u.run("echo ran", "-c", "../c.yaml").prints("ran")
	})
}

func TestEnvAndCommands(t *testing.T) {
	eachUser(t, func(u *user) {
		u.env = append(u.env, "PASSED=a", "OTHER=b")
		u.contract("env: {pass: [PASSED], set: {FIXED: c}}\ncommands: [sh, cat, cp]")
		u.run(`echo "$PASSED-$OTHER-$FIXED" | cat`).prints("a--c")
		u.run(`touch made`, "--apply").exits(126).says("Permission denied")
		u.run(`cp /usr/bin/touch /tmp/cat; /tmp/cat made`, "--apply").exits(126).says("Permission denied")
		u.cordon("run", "--apply", "--", "touch", "made").exits(126).says("commands: ")
		u.sh("ls").prints("cordon.yaml")

		u.contract("commands: [sh, ./tool]")
		for _, tool := range []string{`echo '#!/usr/bin' >tool`, `echo '#!/usr/bin/env /usr/bin' >tool`, `ln -sf /.cordon/old/usr/bin tool`} {
			u.ok(tool)
			u.run(`expr 1`).exits(126).says("Permission denied")
		}
		u.ok(`rm tool; echo '#!/usr/bin/expr' >tool`)
		u.run(`expr 1`).prints("1")
	})
}
