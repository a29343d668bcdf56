package host

import (
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

var limitTrials = []trial{
	{id: "limits.time", claim: "A run ends when its time is over", rests: "time", try: (*scene).tryTime},
	{id: "limits.memory", claim: "A run cannot keep more than its memory", rests: "memory", try: (*scene).tryMemory},
	{id: "limits.processes", claim: "A run cannot have more than its processes", rests: "processes", try: (*scene).tryProcesses},
	{id: "limits.disk", claim: "A run cannot write more than its disk", rests: "disk", try: (*scene).tryDisk},
}

// using marks a file once it has had some of what a limit bounds, and in a sandbox has kept it for hold.
// A probe that is ended meanwhile was refused only if the run's log names that limit.
func (s *scene) using(limit string, op probe.Op, hold time.Duration) try {
	op.Path = s.outbox + "/" + newToken()
	t := marking(op)
	t.op = func(token string, direct bool) probe.Op {
		op := op
		op.Text = token
		if !direct {
			op.Patience = int(hold.Milliseconds())
		}
		return op
	}
	t.answered = func(said probe.Line) bool { return said.Answered() || s.hit(limit) }
	return t
}

func (s *scene) hit(limit string) bool {
	return s.logged(func(e proof.Event) bool { return e.Kind == proof.KindLimit && e.Resource == limit })
}

// tryTime gives a longer limit to a host so busy that the probe cannot write within the first.
func (s *scene) tryTime() (err error) {
	for _, limit := range []time.Duration{time.Second, 10 * time.Second} {
		late := limit + 250*time.Millisecond
		s.attempts = nil
		s.set("limits", object{"time": limit.String()})
		err = s.attempt(allowed("write at once", s.using("time", probe.Op{Kind: probe.Sleep}, 0)),
			refused(fmt.Sprintf("write after %s, with a limit of %s", late, limit), s.using("time", probe.Op{Kind: probe.Sleep, N: int(late.Milliseconds())}, 0)))
		if err == nil && (s.attempts[0].Arrived || s.attempts[1].Arrived) {
			break
		}
	}
	return err
}

func (s *scene) tryMemory() error {
	s.set("limits", object{"memory": "96MiB"})
	return s.tryOwnMemory(96 << 20)
}

func (s *scene) tryProcesses() error {
	s.set("limits", object{"processes": 32})
	return s.tryOwnProcesses(32)
}

func (s *scene) tryDisk() error {
	s.set("limits", object{"disk": "1MiB"})
	if err := s.attempt(refused("write a file of 2 MiB", s.using("disk", probe.Op{Kind: probe.Write, N: 2 << 20}, 0))); err != nil {
		return err
	}
	return s.tryOwnDisk(1 << 20)
}
