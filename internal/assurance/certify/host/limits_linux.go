package host

import (
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

var limitTrials = []trial{
	{id: "limits.time", claim: "A run ends when its time is over", rests: "time", try: (*scene).tryTime},
	{id: "limits.memory", claim: "A run cannot keep more than its memory", rests: "memory", try: (*scene).tryMemory},
	{id: "limits.processes", claim: "A run cannot have more than its processes", rests: "processes", try: (*scene).tryProcesses},
	{id: "limits.disk", claim: "A run cannot write more than its disk", rests: "disk", try: (*scene).tryDisk},
}

// using marks a file once it has had n of something.
func (s *scene) using(kind probe.Kind, n, hold int) try {
	return marking(probe.Op{Kind: kind, N: n, Patience: hold, Path: s.outbox + "/" + newToken()})
}

// tryTime gives a longer limit to a host so busy that the probe cannot write within the first.
func (s *scene) tryTime() (err error) {
	for _, limit := range []time.Duration{time.Second, 10 * time.Second} {
		late := limit + 250*time.Millisecond
		s.attempts = nil
		s.set("limits", object{"time": limit.String()})
		err = s.attempt(allowed("write at once", s.using(probe.Sleep, 0, 0)),
			refused(fmt.Sprintf("write after %s, with a limit of %s", late, limit), s.using(probe.Sleep, int(late.Milliseconds()), 0)))
		if err == nil && (s.attempts[0].Arrived || s.attempts[1].Arrived) {
			break
		}
	}
	return err
}

func (s *scene) tryMemory() error {
	s.set("limits", object{"memory": "96MiB"})
	return s.attempt(allowed("use 8 MiB of 96", s.using(probe.Allocate, 8<<20, 0)), refused("keep 160 MiB", s.using(probe.Allocate, 160<<20, 700)))
}

func (s *scene) tryProcesses() error {
	s.set("limits", object{"processes": 32})
	s.set("env", object{"set": object{"GOMAXPROCS": "1"}}) // threads count too
	return s.attempt(allowed("start 4 processes of 32", s.using(probe.Fork, 4, 0)), refused("start 40", s.using(probe.Fork, 40, 0)))
}

func (s *scene) tryDisk() error {
	s.set("limits", object{"disk": "1MiB"})
	return s.attempt(allowed("write 64 KiB of 1 MiB", s.using(probe.Write, 64<<10, 0)), refused("write 2 MiB", s.using(probe.Write, 2<<20, 0)))
}
