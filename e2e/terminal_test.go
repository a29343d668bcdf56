//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// A termPane is an interactive bash in a tmux server of the test's own.
type termPane struct {
	*user
	commands int
}

func (u *user) termOpen() *termPane {
	u.need("tmux", "bash")
	p := &termPane{user: u}
	u.setenv("SHELL", "/bin/sh")
	server := u.command("tmux", "-D", "-f", "/dev/null", "-S", u.top+"/tmux")
	must(u, server.Start())
	u.Cleanup(func() { _ = server.Wait() }) // it is killed when the test ends
	u.eventually("tmux", func() bool { return u.sh("test -S "+u.top+"/tmux").code == 0 })
	p.tmux("new-session", "-d", "-x", "120", "-y", "40", "env PS1='ready> ' HISTFILE= bash --norc")
	p.prompt()
	return p
}

func (p *termPane) tmux(args ...string) string {
	p.Helper()
	return p.finish(p.command(append([]string{"tmux", "-S", p.top + "/tmux"}, args...)...)).exits(0).out()
}

func (p *termPane) keys(keys ...string) { p.tmux(append([]string{"send-keys"}, keys...)...) }

func (p *termPane) enter(line string) { p.keys(line, "Enter") }

func (p *termPane) until(what string, holds func(screen string) bool) string {
	p.Helper()
	for end := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if screen := p.tmux("capture-pane", "-pJ"); holds(screen) {
			return screen
		} else if time.Now().After(end) {
			p.Fatalf("still waiting for %q:\n%s", what, screen)
		}
	}
}

func (p *termPane) shows(text string) string {
	p.Helper()
	return p.until(text, func(screen string) bool { return strings.Contains(screen, text) })
}

func (p *termPane) endsWith(text string) {
	p.Helper()
	p.until(text, func(screen string) bool { return strings.HasSuffix(screen, text) })
}

func (p *termPane) prompt() { p.Helper(); p.endsWith("ready>") }

// status waits for the shell, and wants this status of its last command.
func (p *termPane) status(want int) {
	p.Helper()
	p.prompt()
	p.commands++
	p.enter(fmt.Sprintf("echo status%d=$?.", p.commands))
	p.shows(fmt.Sprintf("status%d=%d.", p.commands, want))
	p.prompt()
}

func TestFullScreenProgramWorks(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("vim")
		u.write("notes", "first line\n")
		p := u.termOpen()
		p.enter("cordon run --apply -- vim -u NONE -N -n notes")
		p.shows("first line")
		p.tmux("resize-window", "-x", "100", "-y", "30")
		p.until("the new size", func(screen string) bool {
			p.enter(":echo &columns 'by' &lines")
			return strings.Contains(screen, "100 by 30")
		})
		p.keys("C-c")
		p.shows("to exit Vim")
		p.keys("C-z")
		p.shows("Stopped")
		p.status(148)
		p.tmux("resize-window", "-x", "90", "-y", "25")
		p.enter("fg")
		p.shows("first line")
		p.enter(":echo &columns 'by' &lines")
		p.shows("90 by 25")
		p.keys("osecond line", "Escape", ":wq", "Enter")
		p.status(0)
		u.sh("cat notes").prints("first line\nsecond line")
	})
}

func TestTerminalIsRestoredAfterACrash(t *testing.T) {
	u := newUser(t)
	u.need("vim")
	p := u.termOpen()
	const modes = "#{alternate_on} #{cursor_flag} #{mouse_any_flag} #{keypad_flag} #{keypad_cursor_flag}"
	before := p.tmux("display", "-p", modes)
	p.enter("stty -g >../before; cordon run -- vim -u NONE -N -n -c 'set mouse=a'")
	p.shows("VIM")
	if p.tmux("display", "-p", modes) == before {
		t.Fatal("vim changed no mode")
	}
	p.enter(":call system('kill -KILL ' . getpid())")
	p.status(137)
	p.enter("stty -g | cmp - ../before")
	p.status(0)
	if after := p.tmux("display", "-p", modes); after != before {
		t.Fatalf("%s: %s, and before the run %s", modes, after, before)
	}
}

func TestTerminalInterruptAndStop(t *testing.T) {
	p := newUser(t).termOpen()
	for i, tail := range []string{"", " | cat", " </dev/null"} {
		p.enter(fmt.Sprintf("clear; cordon run -- sh -c 'echo up$((%d)); exec sleep 300'%s", i, tail))
		p.shows(fmt.Sprint("up", i))
		p.keys("C-z")
		p.shows("Stopped")
		p.status(148)
		p.enter("fg")
		p.until("the job", func(screen string) bool {
			return !strings.HasSuffix(screen, "ready>") && !strings.HasSuffix(screen, "fg")
		})
		p.keys("C-c")
		p.status(130)
	}
}

func TestTerminalOffersTheChanges(t *testing.T) {
	for answer, state := range map[string]string{"a": "applied", "k": "staged", "": "staged", "x": "discarded"} {
		t.Run(state+answer, func(t *testing.T) {
			u := newUser(t)
			p := u.termOpen()
			p.enter(`cordon run -- sh -c 'echo text >new; touch "$(printf "a\033[2Jb")"; exit 3'`)
			p.endsWith("[k]")
			p.shows(`a\x1b[2Jb`)
			p.enter("d")
			p.shows("+text")
			p.endsWith("[k]")
			p.enter(answer)
			if answer == "x" {
				p.endsWith("[n]")
				p.enter("")
				p.endsWith("[k]")
				p.enter(answer)
				p.endsWith("[n]")
				p.enter("y")
			}
			p.status(3)
			u.cordon("show", "last", "--json").says(`"state": "` + state + `"`)
			if there := u.sh("test -e new").code == 0; there != (state == "applied") {
				t.Fatalf("%s, and the file's presence is %v", state, there)
			}
		})
	}
}

func TestTerminalPipelineLeavesKeysToThePager(t *testing.T) {
	u := newUser(t)
	u.need("less")
	p := u.termOpen()
	p.enter("stty -g >../before; cordon run -- seq -f line%g 1000000 | less")
	p.shows("line39")
	p.keys("Space")
	p.shows("line70")
	p.keys("q")
	p.status(0)
	p.enter("stty -g | cmp - ../before")
	p.status(0)
	p.enter(`clear; cordon run -- sh -c 'echo "question$((1))" >&2; read name; echo "hello $name"; touch new' | tr a-z A-Z`)
	p.shows("question1")
	p.enter("world")
	p.shows("HELLO WORLD")
	p.status(0)
}

func TestTerminalBackgroundJob(t *testing.T) {
	p := newUser(t).termOpen()
	p.enter("set -b; cordon run -- touch new & wait $!")
	p.shows("review with")
	p.status(0)
	p.enter(`clear; cordon run -- sh -c 'read name; echo "hello $name"' &`)
	p.shows("Stopped")
	p.enter("fg")
	p.endsWith(`"hello $name"'`)
	p.enter("world")
	p.shows("hello world")
	p.status(0)
}
