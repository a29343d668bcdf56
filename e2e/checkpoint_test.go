//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func init() {
	programs["watch-file"] = func(args []string) { // says when it watches a folder, and when a name in it changes
		fd, _ := unix.InotifyInit()
		_, err := unix.InotifyAddWatch(fd, args[0], unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_CREATE)
		fmt.Println("watching", err)
		for events := make([]byte, 4096); ; {
			if n, _ := unix.Read(fd, events); n < 0 || strings.Contains(string(events[:n]), args[1]+"\x00") {
				fmt.Println("heard", n > 0)
				return
			}
		}
	}
}

type checkpointList struct {
	Checkpoints []struct {
		Number     int
		Name, Time string
	}
}

func (u *user) checkpoints(run string) (list checkpointList) {
	u.Helper()
	u.cordon("checkpoints", run, "--json").exits(0).decode(&list)
	return list
}

func (u *user) eventKinds(run string) (kinds []string) {
	for _, e := range u.events(run) {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}

func TestRewindALiveRun(t *testing.T) {
	long(t)
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(largeIgnored + "; " + liveRepo)
		l := u.live(flags...)
		l.does("echo two >theirs; git commit -qam good; echo built >big/1/out; echo staged >mine; git add mine")
		var made struct{ Checkpoint int }
		u.cordon("checkpoint", "last", "--name", "good", "--json").exits(0).decode(&made)
		u.cordon("checkpoint", "last", "--name", "good").exits(2).says("already has")
		l.does("echo three >theirs; git rm -q gone; git commit -qam bad; git switch -qc astray; git gc -q --prune=now; rm -r big/1 big/2; echo junk >junk")

		var done struct{ Replaced int }
		u.cordon("rewind", "last@good", "--json").exits(0).decode(&done)
		l.sees("cat theirs gone big/1/out; ls big/2 | wc -l; git branch; git log --format=%s; git status -s; git fsck --no-dangling", "two\none\nbuilt\n40\n* main\ngood\nfirst\nM  mine")
		u.cordon("diff", fmt.Sprint("last@", made.Checkpoint), fmt.Sprint("last@", done.Replaced)).exits(0).says("-two\n+three", "+junk", "bad")
		u.cordon("diff", "last@good").exits(0).says("-one\n+two").omits("junk")

		u.cordon("rewind", fmt.Sprint("last@", done.Replaced), "junk").exits(0)
		l.sees("cat junk theirs", "junk\ntwo")
		u.cordon("rewind", "last@99").exits(2).says("no such checkpoint")
		l.exits()
		u.sh("cordon apply last; cat big/1/out; git log --format=%s; git status -s; git fsck --no-dangling").prints("built\ngood\nfirst\nM  mine\n?? junk")
		u.proved("last", "").says("took changes back 2 times")
	})
}

func TestCheckpointsAreTakenUnasked(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	l := u.live()
	l.does("echo early >a")
	u.eventually("a checkpoint", func() bool { return slices.Contains(u.eventKinds("last"), "checkpoint") })
	l.does("rm a")
	l.end(syscall.SIGKILL)
	if list := u.checkpoints("last").Checkpoints; len(list) < 2 || list[0].Number != 0 || list[1].Time == "" {
		t.Fatalf("%+v", list)
	}
	u.sh("cordon rewind last@1; cordon apply last; cat a").prints("early")
}

func TestForkLeavesTheRunAsItIs(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.seedRepo()
	l := u.live()
	l.does("echo two >src/a; git commit -qam second")
	u.cordon("checkpoint", "last", "--name", "fork here").exits(0)
	l.does("echo three >src/a")
	fork := u.run("echo $CORDON_RUN; cat src/a >copy; git add copy; git commit -qm fork", "--from", l.id+"@fork here").exits(0).out()
	l.sees("cat src/a; ls", "three\nsrc")
	l.exits()
	u.run("cat src/a", "--from", l.id).prints("three")
	u.cordon("diff", l.id).exits(0).says("+three").omits("copy")
	u.sh("cordon discard " + l.id + "; cordon gc >&2; cordon apply " + fork + "; cat copy; git log --format=%s; git fsck").prints("two\nfork\nsecond\nfirst")
	u.proved(fork, "").says("began with the changes of run", l.id)
}

func TestDiscardSomePaths(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.seedRepo()
	u.run("echo two >src/a; mkdir -p new/deep; echo x >new/deep/x; echo kept >kept").exits(0)
	u.cordon("discard", "last", "nothing").exits(2).says("no staged change")
	said := u.cordon("discard", "last", "src", "new/deep/x").exits(0).stderr
	u.sh("cordon apply last; ls; cat src/a").prints("kept\nsrc\none")
	_, back, _ := strings.Cut(said, "get them back with: ")
	u.sh(back + "cordon apply last; cat src/a new/deep/x").prints("two\nx")
}

func TestApplySomeHunks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("seq 30 >a")
	u.run("sed -i -e 2s/.*/first/ -e 29s/.*/second/ a; echo new >b").exits(0)
	u.cordon("apply", "last", "--patch").exits(2).says("no terminal")
	p := u.termOpen()
	p.enter("cordon apply last --patch")
	for _, step := range [][2]string{{"(1 of 2)", "n"}, {"(2 of 2)", "y"}, {"+new", "q"}} {
		p.shows(step[0])
		p.endsWith("?]")
		p.enter(step[1])
	}
	p.status(0)
	u.sh("ls; grep -v '^[0-9]' a").prints("a\nsecond")
	u.sh("cordon diff last | grep '^+[^+]'").prints("+first\n+new")
	u.sh("cordon apply last; cat b; grep -v '^[0-9]' a").prints("new\nfirst\nsecond")
	u.sh("cordon undo last; ls; seq 30 | cmp - a").prints("a")
}

func TestWatchersHearSyncAndRewind(t *testing.T) {
	eachStaging(t, func(u *user, flags ...string) {
		u.ok("mkdir src; echo one >src/a")
		l := u.live(flags...)
		for _, command := range []string{"echo two >src/a; cordon sync last", "cordon rewind last@0"} {
			l.does("rm -f /tmp/heard; watch-file src a >/tmp/heard & until test -s /tmp/heard; do sleep 0.01; done")
			u.ok(command)
			l.sees("wait; cat /tmp/heard", "watching <nil>\nheard true")
		}
		l.sees("cat src/a", "one")
		l.exits()
	})
}

func TestMakeRebuildsAfterARewindOrASync(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("make")
	u.ok(`echo built >.gitignore; echo one >source; printf 'built: source\n\tcp source built\n' >Makefile`)
	const build = "sleep 0.05; make -s; cat built; sleep 0.05"
	l := u.live()
	l.does(build + "; echo two >source")
	u.ok("cordon checkpoint last --name stale")
	l.sees(build, "two")
	u.ok("cordon rewind last@stale")
	l.sees(build, "two")
	u.ok("cordon discard last source")
	l.sees(build, "one")
	u.ok("echo three >source; touch -d yesterday source; cordon sync last")
	l.sees(build, "three")
	l.exits()
	u.ok("cordon rewind last@stale source")
	u.run(build, "--continue", "last").prints("two")
}
