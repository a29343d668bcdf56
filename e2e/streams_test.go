//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestStreamsNothingPromptsWithoutATerminal(t *testing.T) {
	u := newUser(t)
	r := u.sh(`yes a | cordon run -- touch new; test ! -e new`).prints("").says("cordon apply")
	if strings.Contains(r.stderr, "[k]") {
		t.Fatalf("it asked: %s", r)
	}
}

func TestStreamsInputIsNotOverRead(t *testing.T) {
	eachUser(t, func(u *user) {
		const loop = `while read a; do cordon run -- true; cordon run -- sh -c 'read b; echo $0$b' $a; done`
		u.sh("seq 4 >../lines; " + loop + " <../lines").prints("12\n34")
		u.sh(`{ for i in $(seq 10); do cordon run -- sh -c 'exec <&-'; done; wc -l; } <../lines`).prints("4")
		u.sh("seq 4 | " + loop).prints("12\n34")
	})
}

func TestStreamsLargeInput(t *testing.T) {
	u := newUser(t)
	u.sh(`head -c 20000003 /dev/urandom >../big
		cordon run -- cat <../big | cmp - ../big
		cat ../big | cordon run -- cat | cmp - ../big
		cordon run -- head -c 5 </dev/zero | wc -c`).prints("5")
}

func TestStreamsReopenedByName(t *testing.T) {
	eachUser(t, func(u *user) {
		u.sh(`echo in | cordon run -- sh -ec 'cat /dev/stdin >/dev/stdout; echo err >/dev/stderr'`).prints("in").says("err")
		u.sh(`cordon run -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1`).prints("1\n2\n3")
	})
}

func TestStreamsClosedPipe(t *testing.T) {
	u := newUser(t)
	u.sh(`(cordon run -- yes || echo "status $?" >&2) | head -1`).prints("y").says("status 141")
	// The summary has nowhere to go either, and must not cost the status or the apply.
	u.sh(`(cordon run --apply -- sh -c 'touch new; yes; exit 0' 2>&1; echo $? >../status) | head -1; cat ../status; ls`).prints("y\n0\nnew")
	u.sh(`(cordon run -- sh -c 'touch more; yes; exit 3' 2>&1 || echo $? >../status) | head -1; cat ../status`).prints("y\n3")
}

func TestStreamsOutputThatCannotBeWritten(t *testing.T) {
	u := newUser(t)
	u.sh(`cordon run -- echo result >/dev/full`).exits(125).says("output is lost", "no space left")
}

func TestStreamsOutputTurnsNonBlocking(t *testing.T) {
	u := newUser(t)
	u.need("python3")
	u.finish(u.command("python3", "-c", `import os, select, subprocess
r, w = os.pipe()
p = subprocess.Popen(["cordon", "run", "--", "sh", "-c", "echo; read x; head -c 3000000 /dev/zero"], stdin=subprocess.PIPE, stdout=w)
os.read(r, 1); os.set_blocking(w, False); p.stdin.close()
while select.select([], [w], [], 0)[1]: pass
os.close(w)
print(len(open(r, "rb").read()), p.wait())`)).prints("3000000 0")
}

func TestStreamsSignalsAreForwarded(t *testing.T) {
	eachUser(t, func(u *user) {
		for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
			cmd := u.command("--default-signal", "cordon", "run", "--", "sh", "-c", fmt.Sprintf(`trap 'exit %d' %[1]d; echo up; sleep 300 & wait; exit 99`, signal))
			output, err := cmd.StdoutPipe()
			must(u, err)
			must(u, cmd.Start())
			_, err = bufio.NewReader(output).ReadString('\n')
			must(u, err)
			must(u, cmd.Process.Signal(signal))
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != int(signal) {
				u.Fatalf("%v: %v", signal, err)
			}
		}
	})
}

func TestStreamsControlBytesAreEscaped(t *testing.T) {
	u := newUser(t)
	const name = "a\x1b]0;title\a\r\u202e\u009bb"
	for _, r := range []result{
		u.cordon("run", "--", "sh", "-c", `mkdir "$0"; touch "$0/.envrc" "$0/plain"`, name),
		u.cordon("show", "last"), u.cordon("show", "last", "--json"), u.cordon("runs"), u.cordon("diff", "last", "--json"),
		u.cordon("apply", "last"), u.cordon("log", "last"), u.cordon("log", "last", "--json"),
	} {
		if strings.ContainsAny(r.exits(0).stdout+r.stderr, "\x1b\a\r\u202e\u009b") {
			t.Errorf("%q", r)
		}
	}
}
