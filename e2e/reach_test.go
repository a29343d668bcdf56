//go:build linux

package e2e

import (
	"strings"
	"testing"
)

const madeUpPassword = "Zk8qT2vLx9" + "Rw4NbY7cHd"

func TestAFolderOnPathShowsOnlyPrograms(t *testing.T) {
	eachUser(t, func(u *user) {
		u.write("../tools/greet", "#!/bin/sh\n. \"$(dirname \"$0\")/common.sh\"\nsay\n")
		u.write("../tools/common.sh", "MIRROR=https://me:"+madeUpPassword+"@mirror.test/\nsay() { echo hello; }\n")
		u.write("../tools/sdk/bin/inner", "#!/bin/sh\necho inner\n")
		u.ok(`cd ~/tools; mkdir .git; echo made-up | tee .env notes.txt .git/config sdk/token; chmod +x greet sdk/bin/inner notes.txt`)
		u.setenv("PATH", strings.ReplaceAll("~/tools:~/tools/sdk/bin:", "~", u.home)+u.getenv("PATH"))
		const look = `greet; inner; not grep -rs -e made-up -e ` + madeUpPassword + ` ~/tools; ls -A ~/tools ~/tools/sdk | grep -v : | xargs`
		const want = "hello\ninner\ncommon.sh greet sdk bin"
		u.run(look).prints(want).says("credentials are replaced in", "common.sh")
		u.run(look).prints(want).omits("credentials are replaced")
		u.cordon("why", u.home+"/tools/.env").says("only programs")
		// The kernel refuses an overlay on a folder with a mount in it.
		u.ok("mkdir ~/tools/lib")
		u.withMounts("mount -t tmpfs none ~/tools/lib", `cordon run -- sh -c 'greet; inner; ls -A ~/tools | xargs'`).prints("hello\ninner\ncommon.sh greet lib sdk")
		u.contract("files: {read: [~/tools/.env, ~/tools/common.sh]}")
		u.run("cat ~/tools/.env ~/tools/common.sh").exits(0).says("made-up", madeUpPassword)
	})
}

func TestALibraryFolderOnPathShowsOnlyCode(t *testing.T) {
	eachUser(t, func(u *user) {
		u.write("../bin/greet", "#!/bin/sh\nexec sh \"$0.impl\"\n")
		u.write("../bin/greet.impl", "cd \"$(dirname \"$0\")\"; . lib/sh/common.sh; say | sed -f f.sed\n")
		u.write("../bin/f.sed", "s/h/H/\n")
		u.write("../bin/lib/sh/common.sh", "say() { echo hello; }\n")
		u.write("../.config/go/env", "GOFLAGS=-tags=foo\n")
		u.ok(`cd ~/bin; chmod +x greet; mkdir mounted lib/taxes; echo made-up | tee lib/.env lib/diary.txt lib/sh/list.csv lib/taxes/2024`)
		u.setenv("PATH", u.home+"/bin:"+u.getenv("PATH"))
		const look, want = `greet; cd ~/bin; find lib | sort | xargs`, "Hello\nlib lib/sh lib/sh/common.sh"
		u.run(look).prints(want)
		u.withMounts("mount -t tmpfs none ~/bin/mounted", "cordon run -- sh -c '"+look+"'").prints(want)
		u.contract("files: {read: [~/bin/lib/diary.txt]}")
		u.run("cat ~/bin/lib/diary.txt; grep ^GOFLAGS ~/.config/go/env").prints("made-up\nGOFLAGS=-tags=foo")
	})
}

func TestSystemSettingsLoseTheirCredentials(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("../profile.d/proxy.sh", "export https_proxy=http://me:"+madeUpPassword+"@proxy.test:3128\n")
	u.setenv("GOPROXY", "https://me:"+madeUpPassword+"@go.test,direct")
	u.contract("env: {pass: [GOPROXY]}")
	u.withMounts("mount --bind ~/profile.d /etc/profile.d", `cordon run -- sh -c 'cat /etc/profile.d/*; printenv GOPROXY'`).
		exits(0).says("@proxy.test:3128", "@go.test,direct", "$GOPROXY").omits(madeUpPassword)
}

func TestHomesFollowReach(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok("mkdir -p ~/.npm/_cacache")
		u.run(`cd; echo 'echo planted' >.profile; echo planted >.npm/_cacache/f; mkdir -p .claude/projects/p; echo one >.claude/projects/p/s.jsonl`).exits(0)
		const look = `cd; cat .claude/projects/p/s.jsonl; cat .profile .npm/_cacache/f 2>/dev/null || true`
		u.contract("limits: {time: 1m}")
		u.run(look).prints("one\necho planted\nplanted")
		u.contract("network: {allow: [a.test]}")
		u.run(look+"; echo two >>.claude/projects/p/s.jsonl").prints("one").says("new private home", ".profile")
		u.run(look).prints("one\ntwo").omits("new private home")
		u.ok("rm cordon.yaml")
		u.run(look).prints("one\ntwo\necho planted\nplanted")
		u.sh("cordon gc --homes >/dev/null; find ~ -path '*/projects/*'").prints("")
	})
}

func TestOnlyATerminalIsSparedTheClipboard(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("script")
	const colour, clipboard = "\x1b[31mred", "\x1b]52;c;?\a"
	u.write("say", `printf '\033[31mred\033]5'; printf '2;c;?\007end' >&2; printf '\033]52;c;?\007' >&2; printf '\033]52;c;?\007'`)
	for redirect, want := range map[string]string{"": colour + "end", ">~/out": "2;c;?\aend"} {
		if got := u.ok(`script -qec 'cordon run --quiet -- sh say ` + redirect + `' /dev/null </dev/null`); !strings.Contains(got, want) || strings.Contains(got, clipboard) {
			t.Errorf("%q: %q", redirect, got)
		}
	}
	if got := u.ok("cat ~/out"); got != colour+"\x1b]5"+clipboard {
		t.Errorf("the file has %q", got)
	}
}
