package tests

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/stored"
)

const baseTree = `mkdir -p d/sub e ro; echo a >a; echo b >b; echo x >d/x; echo y >d/sub/y; echo r >ro/r; chmod 555 ro; ln -s a l`

var fileCases = []struct{ name, setup, script string }{
	{"edit add delete", "", `echo more >>a; echo n >n; rm b; mkdir -p p/q empty; echo z >p/q/z`},
	{"delete and recreate", "", `rm a; echo again >a; rm -r d; mkdir -p d/sub; echo x >d/x; echo new >d/sub/new`},
	{"file to folder and back", "", `rm a; mkdir a; echo in >a/in; rm -r d; echo file >d`},
	{"modes", "", `chmod 755 a; chmod 600 b; chmod 700 d; chmod 1777 e`},
	{"links", "", `rm l; ln -s b l; rm a; ln -s /etc/passwd a; rm -r d; ln -s e d; ln -s nowhere dangling`},
	{"link to folder", "ln -s d dl", `rm dl l; mkdir dl; echo mine >dl/x; echo file >l`},
	{"hard links", "", `ln a a2; echo n >n; ln n d/n2; mkdir p; ln n p/n3`},
	{"hard link over a twin", "cp a twin", `ln -f a twin; echo more >>twin`},
	{"renames", "", `mv a c; mv d moved; mv b a`},
	{"odd names", `echo q >'sp ace'`, `echo 1 >"$(printf 'bad\377')"; echo 2 >"$(printf 'new\nline\033')"; echo 3 >'q"uo\te'; echo 4 >>'sp ace'; echo 5 >./-r; echo 6 >'end '; echo é >é`},
	{"text edges", `printf 'no newline' >nn; : >e1; : >e2; echo gone >e3; seq 100 >long; printf 'a\r\nb\r\n' >crlf`,
		`printf 'still none' >nn; rm e1; echo filled >e2; : >e3; : >e4; printf x >>a; sed -i '5d;50s/$/x/;99d' long; printf 'a\r\nc\r\n' >crlf`},
	{"binary", `printf 'a\0b' >b1; printf '\0' >b2; printf '\0' >b3`, `seq 9000 | tr '\n' '\0' >b1; rm b2; echo text >b3; printf '\0\377' >a; printf 'caf\351\n' >latin; chmod +x b1`},
	{"mode 000", "", `mkdir -p p/q; echo s >p/q/s; chmod 0 p/q/s p/q p; echo t >>d/x; chmod 0 d/x d; chmod 0 a`},
	{"mode 000 on the host", `chmod 0 b d/sub`, `chmod 644 b; echo more >>b; chmod 700 d/sub; echo n >d/sub/n; rm d/sub/y; chmod 0 d/sub`},
	{"read-only folders", "", `chmod u+w ro; echo n >ro/n; rm ro/r; chmod u-w ro; mkdir p; echo f >p/f; chmod 555 p`},
	{"edit in a read-only folder", "", `echo more >>ro/r`},
	{"remove a read-only folder", "", `chmod u+w ro; rm -r ro`},
	{"longer than PATH_MAX", "", `n=$(printf %0100d 0); for i in $(seq 60); do mkdir $n; cd -P $n; done; echo deep >f`},
}

func TestSameTreeAsNative(t *testing.T) {
	t.Parallel()
	for _, c := range fileCases {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.host(baseTree + "\n" + c.setup)
			before, after := f.tree(), f.native(baseTree, c.setup, c.script)
			f.run(c.script)
			f.wantTree(before)
			for range 2 {
				f.wantPending(true)
				f.apply(apply.Selection{})
				f.wantTree(after)
				f.wantPending(false)
				f.undo()
				f.wantTree(before)
			}
		})
	}
}

// asGitSees keeps what a patch can express.
func asGitSees(s listing) listing {
	out := listing{}
	for path, v := range s {
		if fields := strings.Fields(v); len(fields[0]) == 6 {
			out[path] = fmt.Sprint(fields[0][:2], fields[0][3]&1, fields[1])
		}
	}
	return out
}

func TestPatchAppliesWithGit(t *testing.T) {
	t.Parallel()
	for _, c := range fileCases[:12] {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.host(baseTree + "\n" + c.setup + "\ncp -a . ../other")
			f.run(c.script)
			f.host(`echo the user goes on >a; rm -r d`)
			must(t, os.WriteFile(f.root+"/patch", []byte(f.patch(diff.DiffOptions{})), 0o600))
			f.host(`cd ../other; git apply --allow-empty ../patch || { cat ../patch; false; }`)
			wantSame(t, asGitSees(listTree(t, f.root+"/other")), asGitSees(f.native(baseTree, c.setup, c.script)))
		})
	}
}

func TestIdenticalFilesAreNoChange(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(`touch a; echo b >b; rm -r d; mkdir -p d/sub; echo x >d/x; echo y >d/sub/y; echo t >t; rm t`)
	if got := f.paths(func(stage.Change) bool { return true }); got != "" {
		f.Fatalf("changes: %s", got)
	}
	f.wantPending(false)
}

func TestWhatIsKeptAndDropped(t *testing.T) {
	f := parallel(t)
	f.host(baseTree + "; mkdir group; chmod 2775 group")
	f.run(`echo s >suid; chmod 6755 suid; echo o >old; touch -d @1000000000 old; mkdir group/new
			truncate -s 100G sparse; echo end >>sparse; mkfifo pipe; rm a; mkfifo a`)
	f.apply(apply.Selection{})
	f.want(`stat -c %a suid group/new; find old -mmin -5; tail -c 4 sparse; test $(du -k sparse | cut -f1) -lt 1000; test ! -e pipe -a ! -e a`,
		"755\n2755\nold\nend")
	if skipped, _ := diff.Skipped(f.Stage); len(skipped) != 2 || skipped[1].Path != "pipe" {
		f.Fatalf("skipped: %+v", skipped)
	}
}

func TestTooDeepIsSkippedAndRemovable(t *testing.T) {
	f := parallel(t)
	f.run(`echo kept >kept; mkdir -p $(printf 'd/%.0s' $(seq 700)); chmod 0 d/d`)
	if skipped, _ := diff.Skipped(f.Stage); len(skipped) != 1 || !strings.Contains(skipped[0].Why, "512") {
		t.Fatalf("skipped: %+v", skipped)
	}
	f.apply(apply.Selection{})
	f.want("cat kept", "kept")
	must(t, f.Remove())
	f.host("test ! -e " + f.stageDir)
}

func TestOwnersComeFromTheHost(t *testing.T) {
	f := parallel(t)
	owner := fmt.Sprintf("%d:%d", os.Geteuid(), os.Getegid())
	if os.Geteuid() == 0 {
		owner = "4321:4322"
	}
	f.host(baseTree + "; chown -R " + owner + " d a")
	f.run(`echo n >a; mkdir d/p; echo n >d/p/n; ln -s n d/l`)
	f.apply(apply.Selection{})
	f.want(`stat -c %u:%g a d/p d/p/n d/l | uniq`, owner)
}

func TestSelection(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(`echo n >a; mkdir -p p/q; echo 1 >p/q/one; echo 2 >p/q/two; rm -r d`)
	if err := f.tryApply(apply.Selection{Paths: []string{"a", "p/qq"}}); !errors.Is(err, stage.ErrNoMatch) {
		f.Fatalf("got %v", err)
	}
	f.apply(apply.Selection{Paths: []string{"./p/q/one", f.ws + "/d/sub"}})
	f.want(`cat a; ls p/q; ls d`, "a\none\nx")
	f.wantPending(true)
	f.apply(apply.Selection{})
	f.want(`cat a; ls p/q; test ! -e d`, "n\none\ntwo")
	f.undo()
	f.wantTree(f.native(baseTree))
}

func TestResumeShowsTheUsersLaterEdits(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(`echo agent >a; touch b; echo n >n; rm -r d; mkdir d; echo x >d/x`)
	f.apply(apply.Selection{Paths: []string{"a"}})
	f.host(`echo user >a; echo user >b; echo user >d/u`)
	f.resume()
	if got := f.agent(`cat a b n; ls d; echo again >>a`); got != "user\nuser\nn\nu\nx" {
		t.Fatalf("the workload sees %q", got)
	}
	f.capture()
	f.apply(apply.Selection{})
	f.want(`cat a b n; ls d`, "user\nagain\nuser\nn\nu\nx")
}

func TestLocks(t *testing.T) {
	f := parallel(t)
	f.create()
	if _, err := stored.OpenShared(f.stageDir); !errors.Is(err, stage.ErrBusy) {
		t.Fatalf("got %v", err)
	}
	f.agent(`echo a >a`)
	f.reopen()
	_, err := hold.Pending(f.Stage)
	f.wantIs(err, stage.ErrNotCaptured)
	f.capture()
	must(t, f.Close())
	for range 2 {
		s, err := stored.OpenShared(f.stageDir)
		must(t, err)
		defer s.Close()
		if r, err := diff.Write(s, diff.DiffOptions{}, nil); len(r.Changes) != 1 {
			t.Fatalf("got %v, %v", r.Changes, err)
		}
		f.wantIs(s.Remove(), stage.ErrReadOnly)
	}
	if _, err := stored.Open(f.stageDir); !errors.Is(err, stage.ErrBusy) {
		t.Fatalf("got %v", err)
	}
}

func randomScript(r *rand.Rand) string {
	path := func() string {
		p := string(rune('a' + r.IntN(4)))
		for r.IntN(2) == 0 {
			p += "/" + string(rune('a'+r.IntN(2)))
		}
		return p
	}
	ops := []string{
		"mkdir -p P", "mkdir -p P", "echo $n >P", "echo $n >P", "echo $n >>P", "rm -r P",
		"rm -r P; mkdir P", "rm -r P; echo $n >P", "chmod 750 P", "ln -sT /proc/none/$n P", "test -f P && mv -T P Q",
	}
	var script strings.Builder
	for range 25 {
		op := strings.NewReplacer("P", path(), "Q", path()).Replace(ops[r.IntN(len(ops))])
		fmt.Fprintf(&script, "n=%d; { %s; } 2>/dev/null || :\n", r.IntN(3), op)
	}
	return script.String()
}

// Rounds of random work, with partial applies and undos between them, must add up to the native result.
// The changeset is in the copy or in a part, and each round is a further run or a pause in a live one.
func TestRandomRounds(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	seeds := []uint64{22, 24, 130, 138, 242, 354, 378, 402} // each of these has found a fault
	for seed := range uint64(20) {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			parallel(t).randomRounds(rand.New(rand.NewPCG(seed, 0)), seed%2 == 0, seed%4 >= 2)
		})
	}
}

func (f *fixture) randomRounds(r *rand.Rand, inPart, live bool) {
	setup, cd := "", ""
	if inPart {
		setup, cd = bigFolder, "cd big; "
	}
	scripts := []string{setup + cd + randomScript(r)}
	f.host(scripts[0])
	f.startAfterATick()
	before := f.tree()
	for round := range 3 {
		if round > 0 && !live {
			f.resume()
		}
		scripts = append(scripts, cd+randomScript(r))
		f.agent(scripts[round+1])
		if live {
			f.pause()
		} else {
			f.capture()
		}
		for _, path := range strings.Fields(f.paths(func(stage.Change) bool { return r.IntN(5) == 0 })) {
			if err := f.tryApply(apply.Selection{Paths: []string{path}, IncludeHeld: true}); !errors.Is(err, stage.ErrNoMatch) {
				must(f, err)
			}
		}
		if r.IntN(3) == 0 {
			f.undo()
			f.wantTree(before)
		}
	}
	f.apply(withHeld)
	after := f.native(scripts...)
	f.wantTree(after)
	f.undo()
	f.wantTree(before)
	f.wantPending(!maps.Equal(before, after))
}

func BenchmarkApply20000(b *testing.B) {
	var applying, copying time.Duration
	for b.Loop() {
		f := newFixture(b)
		f.create()
		view := f.Trees()[0].Dir
		f.run(`for d in $(seq 200); do mkdir -p m/$d; for n in $(seq 100); do echo $d $n >m/$d/$n; done; done`)
		start := time.Now()
		f.host("cp -a " + view + "/m ../copy; sync -f ../copy")
		copying += time.Since(start)
		start = time.Now()
		f.apply(apply.Selection{})
		applying += time.Since(start)
	}
	b.ReportMetric(applying.Seconds()/copying.Seconds(), "x-cp")
}

func TestHardLinksAmongAppliedFiles(t *testing.T) {
	f := parallel(t)
	f.run(`echo n >n; mkdir p; ln n p/n2; ln n n3; cp n other`)
	f.apply(apply.Selection{})
	f.want(`stat -c %h n other; stat -c %i n p/n2 n3 | uniq | wc -l`, "3\n1\n1")
}

func TestOnlyPlannedBytesLand(t *testing.T) {
	f := parallel(t)
	f.run(`echo one >a`)
	first := f.plan(apply.Selection{})
	f.again(`echo two >a`)
	view := f.Trees()[0].Dir
	f.capture()
	f.wantIs(f.carryOut(first), stage.ErrStalePlan)
	f.wantTree(listing{})
	f.shellIn(view, "echo six >a")
	f.apply(apply.Selection{})
	f.want("cat a", "two")
}

func BenchmarkEmptyRun(b *testing.B) {
	f := newFixture(b)
	f.host("git init -q")
	for i := 0; b.Loop(); i++ {
		s, err := stage.Create(fmt.Sprint(f.stageDir, i), stage.Options{Workspace: f.ws})
		must(b, err)
		must(b, errors.Join(s.Capture(), s.Close()))
	}
}

func BenchmarkCaptureInLargeTree(b *testing.B) {
	f := newFixture(b)
	f.host(`for d in $(seq 2000); do mkdir $d; (cd $d; touch $(seq 100)); done`)
	f.agent(`echo x >1/1`)
	for b.Loop() {
		f.pause()
	}
}
