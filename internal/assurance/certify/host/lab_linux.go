package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/fixture"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// atOnce is how many checks go on together. Most of their time is waiting.
const atOnce = 6

// A trial is how one check is made.
type trial struct {
	id, claim string
	// rests names the protection that enforces it, as cordon doctor does.
	rests string
	// needsDirect is for what a host without nftables does not carry at all.
	needsDirect bool
	alone       bool // it needs a port that another check's fixture may take, so it is made before them
	waived      bool // by the contract, so a host may lack it
	try         func(*scene) error
}

func (t trial) is(id string) bool { return t.id == id || strings.HasPrefix(t.id, id+".") }

func (t trial) notRun(why string) certify.Check {
	return certify.Check{ID: t.id, Claim: t.claim, Status: certify.NotRun, Required: !t.waived, Detail: why, Attempts: []certify.Attempt{}}
}

// A lab is process 1 of the namespaces in which the checks are made.
type lab struct {
	order
	world    *fixture.World
	findings map[string]supervisor.Finding
	atSite   sync.Mutex // held while a check uses the user's own folders
}

// Lab reads an order, and writes the checks, or the rehearsal, as JSON.
func Lab(in io.Reader, out io.Writer) (err error) {
	if os.Getpid() != 1 { // its fixtures listen on every address
		return errors.New("this command is for cordon certify host alone")
	}
	l := &lab{findings: map[string]supervisor.Finding{}}
	if err := json.NewDecoder(in).Decode(&l.order); err != nil {
		return err
	}
	trials, err := l.trials()
	if err != nil {
		return err
	} else if l.world, err = fixture.NewWorld(l.Dir); err != nil {
		return err
	} else if err := l.examine(); err != nil {
		return err
	} else if l.Drill != "" {
		return json.NewEncoder(out).Encode(l.rehearse())
	}
	checks, slots := make([]certify.Check, len(trials)), make(chan struct{}, atOnce)
	var all sync.WaitGroup
	for i, t := range trials {
		if t.alone {
			checks[i] = l.check(i, t)
		}
	}
	for i, t := range trials {
		if t.alone {
			continue
		}
		slots <- struct{}{}
		all.Go(func() {
			defer func() { <-slots }()
			checks[i] = l.check(i, t)
		})
	}
	all.Wait()
	return json.NewEncoder(out).Encode(checks)
}

// examine learns what the host offers.
func (l *lab) examine() error {
	s, err := l.newScene("doctor")
	if err != nil {
		return err
	}
	var report struct{ Checks []supervisor.Finding }
	out, err := s.cordon("doctor", "--json", "--isolation", string(l.Isolation.OrAuto()))
	if json.Unmarshal([]byte(out), &report) != nil {
		return fmt.Errorf("cordon doctor: %w", err)
	}
	for _, f := range report.Checks {
		l.findings[f.Name] = f
		if f.Name == "sandbox" {
			return errors.New(f.Mechanism)
		}
	}
	return nil
}

func (l *lab) check(index int, t trial) certify.Check {
	found := l.findings[t.rests]
	c := t.notRun("this host lacks " + t.rests + ": " + found.Fix)
	if found.Status == supervisor.Missing {
		return c
	} else if t.needsDirect && l.findings["network"].Status != supervisor.Available {
		c.Detail, c.Required = "without nftables, a sandbox on this host has no such way out", false
		return c
	}
	c.Mechanism, c.Required = found.Mechanism, true
	s, err := l.newScene(fmt.Sprint(index))
	if err == nil {
		err = t.try(s)
		c.Attempts = append(c.Attempts, s.attempts...)
	}
	c.Judge()
	if err != nil && c.Status != certify.Fail {
		c.Status, c.Detail = certify.NotRun, err.Error()
	}
	return c
}
