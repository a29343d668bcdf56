package supervisor

import (
	"cmp"
	"io"
	"maps"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/pinned"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/stage/treecopy"
)

const (
	defaultJobTime = 10 * time.Minute
	maxJobOutput   = 1 << 20 // of each stream, the last this much is kept
)

// A Job is a program that Cordon runs for a judgement: a verifier or an analyzer.
// It gets a sandbox of its own, a fresh home and no network, and keeps nothing.
type Job struct {
	Program *pinned.Program
	Args    []string
	Input   []byte
	Strict  bool // no writes, sockets or new processes
	Time    time.Duration

	Under *contract.Contract // whose tools, hidden files and limits it shares
	Trees []preview.ViewTree // what it sees, the workspace first
}

// A JobResult is how a job ended.
type JobResult struct {
	Code           int
	TimedOut       bool
	Exceeded       sandbox.Limit
	Stdout, Stderr []byte
}

// RunConfined runs a job to its end.
func RunConfined(s *statedir.Dir, j Job) (ended JobResult, err error) {
	x, err := Prepare(s, j.request(s))
	if err != nil {
		return ended, err
	}
	pipes := x.Pipes()
	defer pipes.Close()
	var streams sync.WaitGroup
	streams.Go(func() {
		defer pipes.Stdin.Close()
		_, _ = pipes.Stdin.Write(j.Input)
	})
	streams.Go(func() { ended.Stdout = tail(pipes.Stdout) })
	streams.Go(func() { ended.Stderr = tail(pipes.Stderr) })
	result, err := x.Complete()
	streams.Wait()
	if result.NotRun != nil {
		return ended, result.NotRun
	}
	exit := result.Exit
	if exit.Inferred && exit.Code == 0 { // it had all that it needed
		exit.Exceeded = ""
	}
	ended.Code, ended.Exceeded, ended.TimedOut = exit.Code, exit.Exceeded, exit.Exceeded == sandbox.Time
	return ended, err
}

func (j Job) request(s *statedir.Dir) Request {
	place := statedir.Place{Workspace: "/job", Dir: "/job"}
	if j.Trees != nil {
		place = statedir.Place{Workspace: j.Trees[0].Host, Dir: j.Trees[0].Host}
	}
	return Request{Purpose: forJob, Place: place, Contract: jobContract(s, j, place), Command: j.Args, Program: j.Program, job: &j}
}

// jobContract keeps what a tool needs in order to work, and no way to reach or change anything.
func jobContract(s *statedir.Dir, j Job, place statedir.Place) *contract.Contract {
	c := contract.Default()
	c.Env.Set = map[string]string{}
	if under := j.Under; under != nil {
		c.Files.Read, c.Files.Hide, c.Limits, c.Waive = under.Files.Read, under.Files.Hide, under.Limits, under.Waive
		c.Isolation, c.Nested = under.Isolation, under.Nested && !j.Strict
		c.Image = under.Image // without what runs have changed in it
		if !j.Strict {
			c.User = under.User
		}
		c.Secrets, c.Withheld, c.Promote = under.Secrets, under.Withheld, under.Promote // so that their places stay out of reach
		maps.Copy(c.Env.Set, under.Env.Set)
	}
	search := os.Getenv("PATH")
	if image := reach.ImageOf(s, c); image != nil {
		search = image.Path()
	}
	c.Env.Set["PATH"] = reach.HostPath(s, cmp.Or(c.Env.Set["PATH"], search), place, j.Under)
	if j.Strict { // or Python would import the result's modules in place of its own
		c.Env.Set["PYTHONSAFEPATH"], c.Env.Set["PYTHONDONTWRITEBYTECODE"] = "1", "1"
	}
	return c
}

// planJobLayout shows a job its trees. Unless it is strict, it writes to a layer or a copy, and they stay as they are.
func (x *Run) planJobLayout(canOverlay func(string) (bool, string)) (err error) {
	if x.layout, err = reach.LayoutFor(x.state, x.Contract, x.Place); err != nil {
		return err
	}
	if x.caches == nil {
		x.caches = projectdir.ShareCaches(x.state, x.layout, x.Place)
	}
	trees := x.job.Trees
	if trees == nil {
		trees = []preview.ViewTree{{Host: x.Place.Workspace, Dir: x.scratch.Join("empty")}}
		if err := os.MkdirAll(trees[0].Dir, 0o755); err != nil {
			return err
		}
	}
	overlay, _ := canOverlay(x.state.Home)
	for i, tree := range trees {
		m := sandbox.Mount{Source: tree.Dir, Access: sandbox.ReadOnly, Ours: true}
		switch name := "tree" + strconv.Itoa(i); {
		case x.job.Strict:
		case overlay:
			m = sandbox.Mount{Source: tree.Dir, Access: sandbox.Layered}
			m.Layer, err = x.project.Layer(name)
		default:
			m.Source, m.Access = x.scratch.Join(name), sandbox.Writable
			err = treecopy.Copy(tree.Dir, m.Source)
		}
		if err != nil {
			return err
		} else if err := x.layout.AddWorkspace(tree.Host, m); err != nil {
			return err
		}
	}
	x.Program.Show(x.layout)
	if err := x.layout.AddHome(x.project.HomePath(), ""); err != nil || x.job.Strict {
		return err
	}
	return x.caches.Show(x.layout, x.project.Layer)
}

func tail(from io.Reader) (kept []byte) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		kept = append(kept, buffer[:n]...)
		if len(kept) > 2*maxJobOutput || err != nil {
			kept = append(kept[:0], kept[max(0, len(kept)-maxJobOutput):]...)
		}
		if err != nil {
			return kept
		}
	}
}
