package supervisor

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// A targetRequest says whose command a run of the purpose forTarget is.
type targetRequest struct {
	*contract.Target
	owner        toolcall.Owner
	contractFile string
}

// A serverProcess is a target's command, in a run of its own.
type serverProcess struct {
	run         *Run
	pipes       sandbox.Files
	ended       chan struct{}
	stopping    sync.Once
	complaining sync.Once
	why, said   string // set before ended is closed
}

func startServer(s *statedir.Dir, c *contract.Contract, t *contract.Target, owner toolcall.Owner) (target.Process, error) {
	own, err := reach.ServerContract(s, c, t)
	if err != nil {
		return nil, err
	}
	x, err := Prepare(s, Request{
		Purpose: forTarget, target: &targetRequest{t, owner, statedir.MainFile(c)}, Contract: own, Command: t.Command,
		Place: statedir.Place{Workspace: reach.ServerWorkspace, Dir: reach.ServerWorkspace}, Labels: map[string]string{"target": t.Name},
	})
	if err != nil {
		return nil, err
	}
	p := &serverProcess{run: x, pipes: x.Pipes(), ended: make(chan struct{})}
	p.tellRefusals()
	go p.supervise()
	return p, nil
}

// targetDir is the target's own folder if it is shown that, so that its relative words lead there.
func (x *Run) targetDir() string {
	dir := x.target.Dir
	shows := func(m sandbox.Mount) bool {
		return layout.Within(m.Target, dir) || layout.Within(dir, m.Target) && m.Owned && !m.Private // the private home has none of the real one's folders
	}
	if dir != "" && slices.ContainsFunc(x.layout.Root.Mounts, shows) {
		return dir
	}
	return x.Place.Dir
}

// supervise runs the command, and works out why it ended.
func (p *serverProcess) supervise() {
	defer close(p.ended)
	x, complaints := p.run, make(chan []byte, 1)
	go func() { complaints <- tail(p.pipes.Stderr) }()
	result, err := x.Complete()
	code, said := result.Exit.Code, bytes.TrimSpace(<-complaints)
	p.why = fmt.Sprintf("it ended with status %d", code)
	if result.NotRun != nil {
		p.why = result.NotRun.Error()
	} else if err != nil {
		p.why = err.Error()
	}
	var refused []string
	for _, r := range result.Refusals[:min(len(result.Refusals), maxRefusalsTold)] {
		refused = contract.AddNew(refused, r.Decision.Reason)
	}
	if len(refused) > 0 {
		p.why += "; it was refused: " + strings.Join(refused, "; ") + " (see the target's reach)"
	}
	p.why, p.said = x.Conceal(p.why), x.Conceal(string(said))
	if code != 0 && code != exitKilled {
		p.complain()
	}
}

// maxRefusalsTold is how many of its refusals are named for one process of a target. Its log has them all.
const maxRefusalsTold = 5

// tellRefusals has the operator hear what a running target is refused, as its own errors seldom say.
func (p *serverProcess) tellRefusals() {
	var told atomic.Int32
	p.run.gate.OnRefusal(func(r gate.Refused) {
		if need := r.Decision.Need; r.Count != 1 || need != nil && policy.Quiet(&p.run.Contract.Network, *need) {
			return
		}
		if told.Add(1) <= maxRefusalsTold {
			name := p.run.Labels["target"]
			p.run.state.Notify(p.run.Conceal(fmt.Sprintf("the target %s was refused: %s (see targets.%s.reach)", name, r.Decision.Reason, name)))
		}
	})
}

// complain tells only the operator what the command last said, as that may quote arguments.
func (p *serverProcess) complain() {
	p.complaining.Do(func() {
		if p.said != "" {
			p.run.state.Notify(fmt.Sprintf("the target %s said: %s", p.run.Labels["target"], withoutCredentials(p.said)))
		}
	})
}

func (p *serverProcess) Complain() {
	<-p.ended
	p.complain()
}

func (p *serverProcess) Read(b []byte) (int, error)  { return p.pipes.Stdout.Read(b) }
func (p *serverProcess) Write(b []byte) (int, error) { return p.pipes.Stdin.Write(b) }

// Close gives the command a moment to end by itself at the end of its input.
func (p *serverProcess) Close() error {
	p.stopping.Do(func() {
		_ = p.pipes.Stdin.Close()
		select {
		case <-p.ended:
		case <-time.After(500 * time.Millisecond):
			p.run.Kill()
			<-p.ended
		}
		p.pipes.Close()
		_ = projectdir.CollectTargetHomes(p.run.state) // gc reports what cannot be removed
	})
	return nil
}

func (p *serverProcess) Why() string {
	<-p.ended
	return p.why
}

// withoutCredentials returns the end of a target's output. It may quote one that Cordon does not hold, such as a database's URL.
func withoutCredentials(said string) string {
	said = credential.Replace(said, credential.InText(said), func(credential.Finding, string) string { return "***" })
	said = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/@]+@`).ReplaceAllString(said, "$1***@") // on localhost too
	return said[max(0, len(said)-1000):]
}
