package tests

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

// storedWords lists the words in the state folder that begin with "word-".
const storedWords = `grep -rah -o 'word-[a-z]*\.' ../home/snapshots | sort -u | xargs`

func TestCollectionKeepsWhatIsNeeded(t *testing.T) {
	f := parallel(t)
	f.host(`echo word-base. >a; seq 200000 >large; ` + bigFolder + `echo word-part. >big/f`)
	f.startAfterATick()
	before := f.tree()
	f.agent(`echo word-early. >a`)
	f.checkpoint("early")
	f.run(`echo word-late. >a; echo more >>large; rm big/f`)
	dropped := f.another()
	dropped.run(`echo word-dropped. >a`)
	must(t, dropped.Remove())
	f.apply(withHeld)
	f.reopen()
	must(t, stage.Collect(f.home, true))
	f.want(storedWords, "word-base. word-early. word-late. word-part.")
	f.undo()
	f.wantTree(before)
	f.reopen()
	must(t, stage.Collect(f.home, true))
	_, err := revise.Rewind(f.Stage, "early", nil, proceed)
	must(t, err)
	f.apply(withHeld)
	f.want("cat a", "word-early.")
	must(t, f.Remove())
	must(t, stage.Collect(f.home, true))
	f.want("ls ../home/snapshots", "")
}

func TestCollectionDuringRuns(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	stop, failure := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for err == nil {
			select {
			case <-stop:
				failure <- nil
				return
			default:
				err = stage.Collect(f.home, true)
			}
		}
		failure <- err
	}()
	defer func() {
		close(stop)
		must(t, <-failure)
	}()
	for range 8 {
		run := f.another()
		run.agent("echo x >>a")
		run.pause()
		run.run("cp a b")
		run.apply(apply.Selection{})
		must(t, run.Remove())
	}
	f.want("xargs <b", "a x x x x x x x x")
}

func TestNothingIsCollectedWhileAStageIsUnreadable(t *testing.T) {
	f := parallel(t)
	f.run(`echo word-kept. >a`)
	f.close()
	f.host("echo junk >>" + f.stageDir + "/state")
	f.wantError(stage.Collect(f.home, true), "nothing was collected")
	f.want(storedWords, "word-kept.")
}

// damage flips a bit of some text wherever a pack has it.
func (f *fixture) damage(text string) {
	f.Helper()
	packs, err := filepath.Glob(f.home + "/snapshots/*/content/*/*.pack")
	must(f, err)
	found := false
	for _, path := range packs {
		data, err := os.ReadFile(path)
		must(f, err)
		if i := bytes.Index(data, []byte(text)); i >= 0 {
			data[i], found = data[i]^1, true
			must(f, os.WriteFile(path, data, 0o600))
		}
	}
	if !found {
		f.Fatalf("no pack has %q", text)
	}
}

func TestDamagedWorkIsNotApplied(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	before := f.tree()
	f.run("echo word-agent. >a; echo other >b")
	f.damage("word-agent.")
	f.wantIs(f.tryApply(apply.Selection{}), content.ErrDamaged)
	f.wantTree(before)
}

func TestADamagedStoreDoesNotStopLaterRuns(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*fixture){
		"a flipped bit": func(f *fixture) { f.damage("word-base.") },
		"lost packs":    func(f *fixture) { f.host("rm ../home/snapshots/*/content/*/*.pack") },
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			f.host("echo word-base. >a; echo b >b")
			f.startAfterATick()
			f.run("echo agent >a")
			must(t, f.Remove())
			harm(f)
			for range 2 {
				next := f.another()
				next.wantInside("cat a; echo again >a", "word-base.")
				next.capture()
				next.wantChanged("a")
			}
		})
	}
}

func TestCollectionWhileTheWorkspaceIsAway(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(commit)
	f.shellIn(f.root, "mv ws away")
	must(t, stage.Collect(f.home, false))
	f.shellIn(f.root, "mv away ws")
	f.apply(apply.Selection{})
	f.want(status+"; "+subjects, "one two")
}
