//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var buildForum = sync.OnceValue(func() error {
	forum := binDir + "/forum"
	if out, err := exec.Command("go", "build", "-o", forum, "../examples/forum").CombinedOutput(); err != nil {
		return fmt.Errorf("build the forum: %w\n%s", err, out)
	}
	return exec.Command("chmod", "a+rx", forum).Run()
})

func TestTheForumExample(t *testing.T) {
	long(t)
	must(t, buildForum())

	t.Run("story", func(t *testing.T) {
		u := newUser(t)
		u.sh("mkdir tmp; TMPDIR=$PWD/tmp forum story").exits(0).says("APPROVAL_REJECTED", "one write reached the forum", "Every step held.")
		u.sh("ls -A tmp; ls -A ~").prints(".gitconfig\nproject")
	})

	t.Run("operator", func(t *testing.T) {
		u := newUser(t)
		u.need("curl", "jq")
		u.ok(`echo made-up-password | forum account author; printf '%%PDF-1.4 synthetic' >paper.pdf`)
		u.sh("echo short | forum account reader").exits(1).says("12 to 256 bytes")
		kill := u.serveForum()
		u.ok(`token=$(curl -fsS $FORUM/api/login -d '{"name": "author", "password": "made-up-password"}' | jq -r .token)
			curl -fsS $FORUM/api/papers -H "Authorization: Bearer $token" -F "title=$(printf 'a\033[2Jb')" -F pdf=@paper.pdf`)
		kill()
		defer u.serveForum()()
		u.sh("curl -fsS $FORUM/posts/1/pdf").fails().says("404")
		u.sh("forum quarantine").exits(0).says(`"a\x1b[2Jb"`)
		u.ok(`forum release 1 $(forum inspect 1 | sha256sum | cut -c-64); curl -fsS $FORUM/posts/1/pdf | cmp - paper.pdf`)
		u.sh("forum reject 1").exits(1).says("no such post in quarantine")
		u.sh("stat -c %a forum.db").prints("600")
	})
}

// serveForum starts the example at $FORUM, and returns how to kill it without warning.
func (u *user) serveForum() (kill func()) {
	server := u.command("forum", "serve", "127.0.0.1:0")
	said, err := server.StderrPipe()
	must(u, err)
	must(u, server.Start())
	line, _ := bufio.NewReader(said).ReadString('\n')
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "forum: listening on ")
	if !ok {
		u.Fatalf("the forum said %q", line)
	}
	u.setenv("FORUM", url)
	return func() {
		must(u, server.Process.Signal(syscall.SIGKILL))
		_ = server.Wait() // it reports the signal
	}
}
