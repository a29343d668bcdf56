package supervisor

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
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
	Program *reach.Program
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
func RunConfined(s *statedir.Dir, j Job) (JobResult, error) {
	result, err := runJob(s, j, true)
	if refused := (*wire.Failure)(nil); errors.As(err, &refused) && refused.Step == wire.StepOverlay {
		return runJob(s, j, false)
	}
	return result, err
}

func runJob(s *statedir.Dir, j Job, overlay bool) (JobResult, error) {
	temporary, err := s.NewScratch()
	if err != nil {
		return JobResult{}, err
	}
	defer temporary.Remove()
	box := sandbox.Start()
	defer box.Close()
	if j.Trees == nil {
		j.Trees = []preview.ViewTree{{Host: "/job", Dir: temporary.Join("empty")}}
		if err := os.Mkdir(j.Trees[0].Dir, 0o755); err != nil {
			return JobResult{}, err
		}
	}
	place := statedir.Place{Workspace: j.Trees[0].Host, Dir: j.Trees[0].Host}
	c := jobContract(s, j, place)
	l, err := reach.LayoutFor(s, c, place)
	if err == nil {
		caches := projectdir.ShareCaches(s, l, place)
		defer caches.Close()
		err = j.fill(l, caches, temporary, overlay && box.CanShift(s.Home) == nil)
	}
	if err == nil {
		_, err = box.Prepare(sandbox.Plan{Root: l.Root, Contract: c, Strict: j.Strict, Streams: [3]wire.Stream{wire.Pipe, wire.Pipe, wire.Pipe}})
	}
	if err != nil {
		return JobResult{}, err
	}
	l.Set("PWD", place.Dir)
	return j.converse(box, wire.Start{Path: j.Program.Real, Argv: j.Args, Env: l.Env, Dir: place.Dir, TimeLimit: cmp.Or(j.Time, defaultJobTime)})
}

// jobContract keeps what a tool needs in order to work, and no way to reach or change anything.
func jobContract(s *statedir.Dir, j Job, place statedir.Place) *contract.Contract {
	c := contract.Default()
	c.Env.Set = map[string]string{}
	if under := j.Under; under != nil {
		c.Files.Read, c.Files.Hide, c.Limits, c.Waive = under.Files.Read, under.Files.Hide, under.Limits, under.Waive
		c.Secrets, c.Withheld, c.Promote = under.Secrets, under.Withheld, under.Promote // so that their places stay out of reach
		maps.Copy(c.Env.Set, under.Env.Set)
	}
	c.Env.Set["PATH"] = reach.HostPath(s, cmp.Or(c.Env.Set["PATH"], os.Getenv("PATH")), place, j.Under)
	if j.Strict { // or Python would import the result's modules in place of its own
		c.Env.Set["PYTHONSAFEPATH"], c.Env.Set["PYTHONDONTWRITEBYTECODE"] = "1", "1"
	}
	return c
}

func (j Job) fill(l *layout.Layout, caches *projectdir.SharedCaches, temporary *statedir.Scratch, overlay bool) error {
	layer := func(string) (string, error) {
		dir, err := os.MkdirTemp(temporary.Dir, "layer")
		return dir, errors.Join(err, os.Mkdir(dir+"/upper", 0o755), os.Mkdir(dir+"/work", 0o700))
	}
	for _, tree := range j.Trees {
		m := wire.Mount{Source: tree.Dir, Access: wire.ReadOnly, Ours: true}
		if !j.Strict { // it writes to a layer or a copy, and the view stays as it is
			dir, err := layer("")
			m = (wire.Mount{Source: tree.Dir, Access: wire.Layered, Layer: dir})
			if err == nil && !overlay {
				m = wire.Mount{Source: dir + "/copy", Access: wire.Writable, Ours: true}
				err = treecopy.Copy(tree.Dir, m.Source)
			}
			if err != nil {
				return err
			}
		}
		if err := l.AddWorkspace(tree.Host, m); err != nil {
			return err
		}
	}
	j.Program.Show(l)
	if err := l.AddHome(temporary.Join("home"), ""); err != nil || j.Strict {
		return err
	}
	return caches.Show(l, layer)
}

func (j Job) converse(box *sandbox.Sandbox, start wire.Start) (result JobResult, err error) {
	for role := wire.DNSDatagrams; role <= wire.Raw6; role++ { // with nobody listening, each connection is refused at once
		_ = box.Take(role).Close()
	}
	var streams sync.WaitGroup
	input := box.Take(wire.Stdin)
	streams.Go(func() {
		defer input.Close()
		_, _ = input.Write(j.Input)
	})
	for role, kept := range map[wire.Role]*[]byte{wire.Stdout: &result.Stdout, wire.Stderr: &result.Stderr} {
		output := box.Take(role)
		streams.Go(func() {
			defer output.Close()
			*kept = tail(output)
		})
	}
	var exit sandbox.Exit
	if err = box.Exec(start); err == nil {
		exit, err = box.Wait(func(syscall.Signal) {})
	}
	box.Close()
	streams.Wait()
	if exit.Inferred && exit.Code == 0 { // it had all that it needed
		exit.Exceeded = ""
	}
	result.Code, result.Exceeded, result.TimedOut = exit.Code, exit.Exceeded, exit.Exceeded == sandbox.Time
	return result, err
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
