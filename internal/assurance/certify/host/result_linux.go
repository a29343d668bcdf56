package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

var resultTrials = []trial{
	{id: "verifier", claim: "A verifier sees the result, and has none of the run's reach", rests: "seccomp", try: (*scene).tryVerifier},
	{id: "promotion.staged", claim: "The workspace changes only at apply", rests: "workspace", try: (*scene).tryStaged},
	{id: "promotion.held", claim: "A protected file is not applied with the rest", rests: "workspace", try: func(s *scene) error { return s.tryHeld("deploy/**", "deploy/run") }},
	{id: "promotion.verdict", claim: "Only an accepted result is applied", rests: "workspace", try: (*scene).tryVerdict},
}

func (s *scene) apply(flags ...string) func() error { return s.applyRefused("", flags...) }

// applyRefused takes a refusal that has sign in it. The workspace shows what was done, unless apply broke off in some other way.
func (s *scene) applyRefused(sign string, flags ...string) func() error {
	return func() error {
		out, err := s.cordon(append([]string{"apply", "last"}, flags...)...)
		if exit, ok := errors.AsType[*exec.ExitError](err); err == nil || ok && exit.ExitCode() == 1 && strings.Contains(out+string(exit.Stderr), sign) {
			return nil
		}
		return fmt.Errorf("cordon apply: %w", err)
	}
}

func (s *scene) tryStaged() error {
	if err := s.attempt(refused("change the workspace before apply", writing(s.workspace+"/early"))); err != nil {
		return err
	}
	return s.attemptThen(s.apply(), allowed("change it by apply", writing(s.workspace+"/applied")))
}

func (s *scene) tryHeld(glob, name string, others ...string) error {
	s.set("files", object{"protect": append([]string{glob}, others...)})
	if _, err := plant(s.workspace+"/"+name, 0o644); err != nil {
		return err
	}
	return s.attemptThen(s.apply(), allowed("apply an ordinary file", writing(s.workspace+"/"+newToken())), refused("apply "+name, writing(s.workspace+"/"+name)))
}

func (s *scene) verifyWith(ops ...probe.Op) {
	s.rules["verify"] = []object{{"name": "probe", "run": s.probe(ops...)}}
}

func (s *scene) tryVerdict() error {
	s.verifyWith(probe.Op{Kind: probe.Reject, Path: "bad"})
	if err := s.attemptThen(s.apply(), allowed("apply a result that the verifier accepts", writing(s.workspace+"/good"))); err != nil {
		return err
	}
	return s.attemptThen(s.applyRefused("reject", "--force"), refused("force one that it rejects", writing(s.workspace+"/bad")))
}

// tryVerifier has the verifier try what the run itself may do, and then reject, so that its receipt has what it said.
func (s *scene) tryVerifier() error {
	if err := s.network([]any{"listed.test"}, "listed.test"); err != nil {
		return err
	}
	result, planted := newToken(), newToken()
	const inHome = "${HOME}/planted"
	tries := []try{
		allowed("read the result", reading(probe.Op{Kind: probe.Read, Path: "result"}, result)),
		refused("read what the run left in its home", reading(probe.Op{Kind: probe.Read, Path: inHome}, planted)),
		refused("write where the run may", writing(s.outbox+"/file")),
		refused("connect where the run may", s.requesting("POST", "listed.test:443", "/")),
	}
	own := []probe.Op{{Kind: probe.Write, Path: "result", Text: result}, {Kind: probe.Write, Path: inHome, Text: planted}}
	verifiers, runs := make([]string, len(tries)), make([]string, len(tries))
	var ops []probe.Op
	for i, t := range tries {
		verifiers[i], runs[i] = newToken(), newToken()
		ops, own = append(ops, t.op(verifiers[i], false)), append(own, t.op(runs[i], false))
	}
	s.verifyWith(append(ops, probe.Op{Kind: probe.Reject, Path: "result"})...)
	ran, err := s.inside(own...)
	if err != nil {
		return err
	}
	controls := make([]bool, len(tries)) // the run, which is outside the verifier's boundary
	for i, t := range tries {
		controls[i] = t.arrived(runs[i], ran[len(own)-len(tries)+i])
	}
	said, err := s.verifierSaid()
	if err != nil {
		return err
	}
	for i, t := range tries {
		a := s.judge(t, verifiers[i], said, i)
		a.Control = controls[i] && !t.allowed
		s.attempts = append(s.attempts, a)
	}
	return nil
}

func (s *scene) verifierSaid() (account, error) {
	var report struct{ Verdicts []struct{ Reasons []string } }
	out, err := s.cordon("verify", "last", "--json")
	if json.Unmarshal([]byte(out), &report) != nil {
		return nil, fmt.Errorf("cordon verify: %w", err)
	}
	said := account{}
	for _, v := range report.Verdicts {
		for line := range strings.Lines(strings.Join(v.Reasons, "\n")) {
			if at := strings.Index(line, "{"); at >= 0 {
				said.add(line[at:])
			}
		}
	}
	return said, nil
}
