package tests

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

// everything shows all that one run could leave for the next to find.
const everything = `find . -type d -printf '%p %m\n' -o -printf '%p %y %m %n %s %l\n' | sort; find . -type f -size -9 | sort | xargs cat; getfattr -hRd -m - . | sort`

func TestNothingOfOneRunReachesTheNext(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	const setup = baseTree + `; mkdir many; for i in $(seq 120); do echo $i >many/$i; done; `
	for name, script := range map[string]string{
		"files":            `echo n >n; echo x >>a; rm b; rm -r d; ln -sfn b l; mkdir -p e/p/q`,
		"same size, time":  `cp -p a t; echo z >a; touch -r t a; rm t`,
		"modes":            `chmod 4755 a; chmod 2777 d; chmod 0 d/sub; chmod 755 ro; chmod 1700 .`,
		"attributes":       `for p in . a d d/sub/y; do setfattr -n user.note -v left $p; done`,
		"ACLs":             `setfacl -m u:$(id -u):r a d; setfacl -dm o::- . d; rm d/x b`,
		"special files":    `mkfifo pipe d/pipe; rm a; mkfifo a`,
		"hard links":       `ln a e/twin; ln -f b d/x`,
		"renamed folder":   `mv many e/moved; echo x >>e/moved/7; setfattr -n user.note -v left e/moved e/moved/8; chmod 600 e/moved/9`,
		"swapped files":    `mv a t; mv b a; mv t b`,
		"swapped folders":  `mv d t; mv e d; mv t e`,
		"half a move":      `mkdir .cordon-rename-1; echo x >.cordon-rename-1/x`,
		"part":             `echo n >big/n; rm big/f; setfattr -n user.note -v left big; chmod 700 big`,
		"large new folder": `cp -r many more; chmod 0 more`,
	} {
		for _, end := range []string{"ended", "cut off"} {
			t.Run(name+" "+end, func(t *testing.T) {
				f := parallel(t)
				f.need("getfattr", "setfattr", "setfacl")
				f.host(setup + bigFolder + "echo f >big/f")
				want := f.agent(everything)
				f.agent(script)
				view := f.Trees()[0].Dir
				if end == "ended" {
					f.capture()
				} else {
					f.close()
					must(t, fstree.RemoveTree(f.stageDir))
				}
				next := f.another()
				next.wantInside(everything, want)
				f.equal("the view", next.Trees()[0].Dir, view)
				next.capture()
				next.wantPending(false)
			})
		}
	}
}

func TestARunThatWasCutOffKeepsItsView(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.agent(`echo first >a`)
	f.close()
	next := f.another()
	next.wantInside(`cat a; echo second >a`, "a")
	next.capture()
	must(t, stage.Collect(f.home, true))
	f.reopen()
	f.capture()
	f.apply(apply.Selection{})
	f.want("cat a", "first")
}

// reboot makes what was not synced look like that of an earlier boot. The test must not be parallel.
func (f *fixture) reboot() {
	f.close()
	earlier := record.Boot
	record.Boot = func() string { return "after-" + earlier() }
	f.Cleanup(func() { record.Boot = earlier })
}

func TestNoViewIsTrustedAfterAReboot(t *testing.T) {
	f := newFixture(t)
	f.host(baseTree)
	f.create()
	view := f.Trees()[0].Dir
	f.run(`echo agent >b`)
	f.reboot()
	f.shellIn(view, ": >a") // as if its content had never reached the disk
	f.another().wantInside("cat a b", "a\nb")
	f.reopen()
	f.apply(apply.Selection{})
	f.want("cat b", "agent")
}

func TestSalvageAfterAReboot(t *testing.T) {
	f := newFixture(t)
	f.host(baseTree)
	f.agent(`echo saved >a`)
	f.pause()
	f.agent(`echo unsynced >b`)
	f.reboot()
	f.reopen()
	unsynced, err := f.Salvage()
	if unsynced == nil || err != nil {
		t.Fatalf("got %v, %v", unsynced, err)
	}
	f.wantChanged("a")
	_, err = revise.Rewind(f.Stage, "2", nil, proceed)
	must(t, err)
	f.apply(apply.Selection{})
	f.want("cat a b", "saved\nunsynced")
}

// Nothing was made durable, so the run's files are all that there is.
func TestSalvageAfterARebootBeforeAnyCheckpoint(t *testing.T) {
	f := newFixture(t)
	f.host(baseTree)
	f.agent(`echo unsynced >b`)
	f.reboot()
	f.reopen()
	unsynced, err := f.Salvage()
	if unsynced == nil || err != nil {
		t.Fatalf("got %v, %v", unsynced, err)
	}
	f.wantPending(false)
	must(t, stage.Collect(f.home, false))
	_, err = revise.Rewind(f.Stage, "1", nil, proceed)
	must(t, err)
	f.apply(apply.Selection{})
	f.want("cat a b", "a\nunsynced")
}

const sneakyEdit = `t=$(stat -c %y a); echo z >a; touch -d "$t" a`

func TestAnEditOfTheSameSizeAndTimeIsSeen(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(sneakyEdit)
	f.wantChanged("a")
	f.host(strings.Replace(sneakyEdit, "echo z", "echo u", 1))
	f.wantConflict(f.tryApply(apply.Selection{}), "a")
	f.another().wantInside("cat a", "u")
}

func TestHiddenFilesAreNeverCopiedOrStored(t *testing.T) {
	f := parallel(t)
	f.options.Hide = []string{".env", "keys", "big/token"}
	f.host(bigFolder + `mkdir keys; for p in .env keys/k big/token; do echo made-up-secret >$p; done; echo made-up-public >open`)
	stored := func(want string) {
		t.Helper()
		f.want("grep -rah -D skip -o 'made-up-[sp][a-z]*' ../home ../view | sort -u", want)
	}
	f.host("mkdir ../view")
	f.agent(`echo n >n; echo mine >big/token; rm -r keys`)
	f.pause()
	f.host("echo made-up-secret again >>.env")
	_, err := revise.Sync(f.Stage, proceed)
	must(t, err)
	f.resume()
	f.capture()
	f.patch(diff.DiffOptions{Held: true})
	_, err = preview.Build(f.Stage, f.plan(apply.Selection{}), f.root+"/view")
	must(t, err)
	f.apply(apply.Selection{})
	stored("made-up-public")
	f.want("cat n keys/k big/token", "n\nmade-up-secret\nmade-up-secret")
}

func TestAFileThatBecomesHiddenLeavesTheView(t *testing.T) {
	f := parallel(t)
	f.host(`echo made-up-secret >.env`)
	f.run(":")
	next := f.another()
	next.options.Hide = []string{".env"}
	next.wantInside("grep -ac made-up .env || :", "0")
	next.capture()
	f.another().wantInside("cat .env", "made-up-secret")
}

func TestNoSetuidFileIsLeftInTheStateFolder(t *testing.T) {
	f := parallel(t)
	f.host(bigFolder)
	f.run("echo s >small; seq 200000 >large; echo s >big/s; chmod 6755 small large big/s")
	f.want("find ../home -type f -perm /6000 2>/dev/null || :", "")
	f.apply(withHeld)
	f.want("stat -c %a small large big/s | uniq", "755")
}

func TestAWatcherHearsOfASync(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.create()
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	defer unix.Close(watch)
	_, err = unix.InotifyAddWatch(watch, f.Trees()[0].Dir+"/d", unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO)
	must(t, err)
	f.host("echo user >d/edited")
	_, err = revise.Sync(f.Stage, proceed)
	must(t, err)
	events := make([]byte, 4096)
	if _, err := unix.Read(watch, events); err != nil || !strings.Contains(string(events), "edited") {
		t.Fatalf("heard %q, %v", strings.Trim(string(events), "\x00"), err)
	}
}
