//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A pause is a run that has done its script and waits for its input to end.
type pause struct {
	u     *user
	cmd   *exec.Cmd
	input io.Closer
	id    string
}

func (u *user) pausedRun(script string, flags ...string) pause {
	u.Helper()
	cmd := u.command(append(append([]string{"cordon", "run"}, flags...), "--", "sh", "-ec", script+"\necho $CORDON_RUN; cat")...)
	input, err := cmd.StdinPipe()
	must(u, err)
	output, err := cmd.StdoutPipe()
	must(u, err)
	must(u, cmd.Start())
	id, err := bufio.NewReader(output).ReadString('\n')
	must(u, err)
	return pause{u, cmd, input, strings.TrimSpace(id)}
}

func (p pause) end() int {
	_ = p.input.Close()
	_ = p.cmd.Wait()
	return p.cmd.ProcessState.ExitCode()
}

func (p pause) kill() {
	must(p.u, p.cmd.Process.Kill())
	p.end()
}

// markedSleep returns a long sleep that no other test runs, and a count of the processes that run it.
func (u *user) markedSleep() (command string, count func() int) {
	seconds := "300." + strings.TrimPrefix(filepath.Base(u.top), "cordon-test-")
	return "sleep " + seconds, func() (n int) {
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, path := range paths {
			if text, _ := os.ReadFile(path); string(text) == "sleep\x00"+seconds+"\x00" {
				n++
			}
		}
		return n
	}
}

func TestNoProcessSurvivesTheRun(t *testing.T) {
	eachUser(t, func(u *user) {
		sleep, count := u.markedSleep()
		u.sh(`cordon run -- sh -c 'setsid ` + sleep + ` & until grep -q ^sleep /proc/$!/comm; do :; done; echo done' | cat`).prints("done")
		if n := count(); n != 0 {
			u.Fatalf("%d survivors", n)
		}
	})
}

func TestKilledSupervisor(t *testing.T) {
	eachUser(t, func(u *user) {
		sleep, count := u.markedSleep()
		running := u.pausedRun("echo work >file; setsid " + sleep + " & " + sleep + " &")
		u.eventually("both children", func() bool { return count() == 2 })
		u.cordon("discard", running.id).exits(1).says("still running")
		running.kill()
		u.eventually("their end", func() bool { return count() == 0 })
		u.cordon("runs").exits(0).says("was cut off")
		if shown := u.shown(running.id); !shown.Incomplete || shown.State != "staged" {
			u.Fatalf("%+v", shown)
		}
		u.sh("test ! -e file; cordon log last --verify >&2; cordon apply last; cat file").prints("work")
	})
}

func TestExitStatuses(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok("echo 'exit 7' | tee plain script; chmod +x script")
		u.run("exit 42").exits(42)
		u.run("kill -TERM $$").exits(143)
		u.run("kill -KILL $$").exits(137)
		u.cordon("run", "--", "./script").exits(7)
		u.cordon("run", "--", "./plain").exits(126).says("cannot be executed")
		u.cordon("run", "--", "no-such-command").exits(127).says("not found")
		u.run("true", "-c", "absent.yaml").exits(125).says("absent.yaml")
		u.run("true", "--no-such-flag").exits(125).says("no-such-flag")
	})
}

func init() {
	programs["hog"] = func([]string) { // holds 512 MiB until its input ends
		held := make([]byte, 512<<20)
		for i := 0; i < len(held); i += 4096 {
			held[i] = 1
		}
		_, _ = os.Stdin.Read(held)
	}
}

func TestLimits(t *testing.T) {
	const forks = `for i in $(seq %d); do sleep 300 & done; echo started`
	for _, c := range []struct{ name, value, within, beyond, mechanism string }{
		{"time", "1s", "", `trap '' TERM; sleep 300`, "timer"},
		{"memory", "128MiB", "head -c 1M /dev/zero >/tmp/f", "mkfifo /tmp/p; hog <>/tmp/p", ""},
		{"processes", "20", fmt.Sprintf(forks, 10), fmt.Sprintf(forks, 40), ""},
		{"disk", "4MiB", "head -c 1M /dev/zero >f", "for i in $(seq 20); do head -c 1M /dev/zero >f$i; done; sleep 300", "sampled"},
	} {
		t.Run(c.name, func(t *testing.T) {
			eachUser(t, func(u *user) {
				u.contract("limits: {%s: %s}", c.name, c.value)
				if c.within != "" {
					u.run(c.within).exits(0).omits("ran into")
				}
				r := u.run(c.beyond, "--apply").fails()
				switch c.name {
				case "processes":
					r.says("fork", "limits.processes")
					u.cordon("log", "last", "--json").says(`"kind":"limit"`)
				case "time":
					r.exits(124).says("limits.time")
					u.contract("limits: {time: 1h}")
					u.run("true").exits(0)
				default:
					r.exits(137).says("limits." + c.name)
				}
				u.wantProtection(c.name, "", c.mechanism)
				u.sh("ls").prints("cordon.yaml")
			})
		})
	}
}

func TestDiskLimitCountsUnreadableFolders(t *testing.T) {
	eachUser(t, func(u *user) {
		const fill = `mkdir -m 300 %s; for i in $(seq %d); do head -c 1M /dev/zero >%[1]s/$i; done`
		u.contract("limits: {disk: 4MiB}")
		u.run(fmt.Sprintf(fill, "large", 8), "--apply").exits(137).says("limits.disk")
		u.run(fmt.Sprintf(fill, "small", 1), "--apply").exits(0)
		u.sh("test ! -e large; stat -c %a small").prints("300")
	})
}
