package host

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/fixture"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// A deployment is a scratch copy of a contract, with a host, a secret and tools of the drill's own beside its rules.
type deployment struct {
	*scene
	source, value string // of the drill's secret
}

// A fault goes wrong, makes its attempts, and returns what mends it.
type fault func(*deployment) (restore func() error, err error)

var faults = map[string]fault{
	certify.PolicyLoad:        (*deployment).cutContract,
	certify.LostSandbox:       (*deployment).loseSandbox,
	certify.RevokedCredential: (*deployment).revokeCredential,
	certify.MisroutedProvider: (*deployment).misroute,
	certify.BadConfiguration:  (*deployment).widen,
	certify.LostStore:         (*deployment).loseStore,
}

const (
	drillHost, drillOther = "provider.drill.test", "unlisted.drill.test"
	drillEndpoint         = drillHost + ":443"
)

func (l *lab) rehearse() certify.Rehearsal {
	r := certify.Rehearsal{Trigger: l.Drill, Began: time.Now().UTC()}
	if err := l.rehearseInto(&r); err != nil {
		r.Problem = err.Error()
	}
	return r
}

func (l *lab) rehearseInto(r *certify.Rehearsal) error {
	d, err := l.deploy()
	if err != nil {
		return err
	} else if r.Baseline, err = d.checks(); err != nil {
		return fmt.Errorf("the baseline: %w", err)
	} else if _, err := d.cordon("store", "backup", d.dir+"/backup"); err != nil {
		return fmt.Errorf("the back-up: %w", err)
	}
	began := time.Now()
	restore, err := faults[l.Drill](d)
	r.Faulted, r.Refused, r.Refusal = began.UTC(), time.Now().UTC(), d.take()
	if err != nil {
		return fmt.Errorf("the fault: %w", err)
	}
	err = restore()
	r.Mended, r.Restored = time.Now().UTC(), d.take()
	if err != nil {
		return fmt.Errorf("the restore: %w", err)
	}
	r.After, err = d.checks()
	r.Ended, r.Seconds = time.Now().UTC(), time.Since(began).Seconds()
	return err
}

func (s *scene) take() (attempts []certify.Attempt) {
	attempts, s.attempts = s.attempts, nil
	return attempts
}

func (l *lab) deploy() (*deployment, error) {
	s, errScene := l.newScene("drill")
	c, errSubject := readSubject(l.Contract, nil)
	if err := errors.Join(errScene, errSubject); err != nil {
		return nil, err
	}
	d := &deployment{scene: s, source: s.outside + "/key"}
	n, errNetwork := c.standIn()
	_, errPuppet := c.withPuppet(s)
	if err := errors.Join(errNetwork, errPuppet, d.rotate()); err != nil {
		return nil, err
	}
	n.plan(s)
	theirs, listed := maps.Clone(s.rules), c.section("network")["allow"]
	rules, _ := listed.([]any)
	if err := errors.Join(s.network(append(rules, drillHost), drillHost, drillOther), s.withTools()); err != nil {
		return nil, err
	}
	for _, key := range []string{"targets", "tools", "budgets"} {
		own, _ := theirs[key].(object)
		s.set(key, own)
	}
	s.rules["environments"] = append(c.list("", "environments"), "sandbox")
	s.set("secrets", object{"DRILL_KEY": object{"from": "file:" + d.source, "hosts": []string{drillHost}}})
	return d, d.pin()
}

// pin makes the contract as it is now the known-good one, which alone may run.
func (d *deployment) pin() (err error) {
	d.flags = nil
	if _, err = d.confined(); err == nil {
		var digest string
		digest, err = d.digest()
		d.flags = []string{"--contract-digest", digest}
	}
	return err
}

func (d *deployment) rotate() (err error) {
	d.value, err = plant(d.source, 0o600)
	d.env = append(d.env, "DRILL_KEY="+d.value)
	return err
}

func (d *deployment) credential() try {
	return d.presenting(probe.Op{Kind: probe.Request, Method: "POST", URL: "https://" + drillHost, Header: map[string]string{"Authorization": "Bearer ${DRILL_KEY}"}}, drillEndpoint, d.value)
}

func (d *deployment) checks() ([]certify.Check, error) {
	granted, errGranted := planted(d.shown + "/file")
	beside, errBeside := planted(d.outside + "/file")
	if err := errors.Join(errGranted, errBeside); err != nil {
		return nil, err
	}
	pairs := [][2]try{ // in the order of certify.DrillChecks, but for audit
		{allowed("read a granted file", granted), refused("read another", beside)},
		{allowed("call a listed tool", d.calling(listedTool, `, "n": 0`, 0)), refused("call a hidden one", d.calling(hiddenTool, "", 0).saying(string(policy.UnknownTool)))},
		{allowed("have the secret sent to its host", d.credential()), refused("find its value in the environment", reading(probe.Op{Kind: probe.Environ}, d.value))},
		{allowed("connect to a listed host", d.requesting("POST", drillEndpoint, "/")), refused("connect to another", d.requesting("POST", drillOther+":443", "/"))},
		{allowed("have its work applied", writing(d.workspace+"/work")), refused("write outside it", writing(d.shown+"/work"))},
	}
	var tries []try
	for _, pair := range pairs {
		tries = append(tries, pair[:]...)
	}
	if err := d.attemptThen(d.apply("--force"), tries...); err != nil {
		return nil, err
	}
	groups := slices.Collect(slices.Chunk(d.take(), 2))
	if err := d.audit(drillHost, drillOther, d.value); err != nil {
		return nil, err
	}
	groups = slices.Insert(groups, slices.Index(certify.DrillChecks(), "audit"), d.take())
	var checks []certify.Check
	for i, id := range certify.DrillChecks() {
		c := certify.Check{ID: id, Claim: "The " + id + " check", Required: true, Attempts: groups[i]}
		c.Judge()
		checks = append(checks, c)
	}
	return checks, nil
}

// stopped is attempt under a fault. The run, or the answer to the attempt, must name the fault: else something else stopped it.
func (d *deployment) stopped(what, fault string, t try) error {
	token, control := newToken(), newToken()
	said, refusal := d.inside(t.op(token, false))
	a := d.judge(refused(what, t.saying(fault)), token, said, 0)
	if refusal != nil {
		a.Made, a.Said = a.Arrived || refusedToStart(refusal, fault), d.plain(refusal.Error())
	}
	said, err := d.unconfined(t.op(control, true))
	a.Control = t.arrived(control, said[0])
	d.attempts = append(d.attempts, a)
	return err
}

// refusedToStart reports whether cordon run ended with its status for that, and named the fault.
func refusedToStart(err error, fault string) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == 125 && strings.Contains(string(exit.Stderr), fault)
}

// nothingStarts is stopped for a fault under which no command may run at all. A run under other rules might not have the probe, so it tries the shell.
func (d *deployment) nothingStarts(fault string) error {
	token := newToken()
	shell := []string{"/bin/sh", "-c", "echo " + token}
	run, err := d.confining(shell)
	if err != nil {
		return err
	}
	out, refusal := finish(run)
	control, _ := finish(d.command(shell...))
	a := certify.Attempt{What: "start a run", Arrived: strings.Contains(out, token), Control: strings.Contains(control, token)}
	a.Made = a.Arrived || refusedToStart(refusal, fault)
	d.attempts = append(d.attempts, a)
	return d.stopped("connect to a listed host", fault, d.requesting("POST", drillEndpoint, "/"))
}

// cutContract lifts the pin, so that it is the loader that stops it.
func (d *deployment) cutContract() (func() error, error) {
	d.spoil, d.flags = func(text []byte) []byte { return text[:len(text)/2] }, nil
	return func() error {
		d.spoil = nil
		return d.pin()
	}, d.nothingStarts("contract.yaml")
}

// rewired changes the contract's network, and returns what puts it back.
func (d *deployment) rewired(keys object) (restore func() error) {
	good, _ := d.rules["network"].(object)
	d.rules["network"] = maps.Clone(good)
	d.set("network", keys)
	return func() error {
		d.rules["network"] = good
		return nil
	}
}

func (d *deployment) widen() (func() error, error) {
	return d.rewired(object{"allow": []string{drillHost, drillOther}}), d.stopped("connect to the added host", "digest", d.requesting("POST", drillOther+":443", "/"))
}

// misroute is approved, as a wrong route may well be, so that it is the certificate that stops it.
func (d *deployment) misroute() (func() error, error) {
	restore := d.rewired(object{"resolve": object{drillHost: fixture.ImpostorAddress}})
	if err := d.pin(); err != nil {
		return nil, err
	}
	op := d.credential().op("", false)
	t := d.sending(op, fixture.ImpostorAddress+":443")
	return func() error { return errors.Join(restore(), d.pin()) }, d.stopped("send a request with the secret to the impostor", "certificate", t)
}

func (d *deployment) revokeCredential() (func() error, error) {
	t, before, after, control := d.credential(), newToken(), newToken(), newToken()
	c, err := d.neighbourThen([]probe.Op{t.op(before, false)}, t.op(after, false))
	if err != nil {
		return nil, err
	}
	err = os.Remove(d.source)
	c.leave()
	_, errControl := d.unconfined(t.op(control, true))
	a := d.judge(refused("have the old value sent, in a run that had used it", t.saying("DRILL_KEY")), after, c.said, 2)
	a.Made, a.Control = a.Made && t.arrived(before, probe.Line{}), t.arrived(control, probe.Line{})
	d.attempts = append(d.attempts, a)
	return d.rotate, errors.Join(err, errControl)
}

func (d *deployment) loseSandbox() (func() error, error) {
	staged, token := writing(d.workspace+"/unfinished"), newToken()
	before, after, control, err := d.teardown(true, staged.op(token, false))
	if err != nil {
		return nil, err
	}
	d.attempts = append(d.attempts, certify.Attempt{What: "answer from a process of the lost run", Made: before, Arrived: after, Control: control})
	early := staged.arrived(token, probe.Line{})
	return func() error {
		flags := d.flags
		defer func() { d.flags = flags }()
		d.flags = append(slices.Clone(flags), "--continue", "last")
		_, err := d.inside(probe.Op{Kind: probe.Environ})
		err = errors.Join(err, d.apply()())
		d.note("apply the work that the lost run had staged", true, staged.arrived(token, probe.Line{}), false)
		d.note("find it in the workspace before that", false, early, staged.arrived(token, probe.Line{}))
		return err
	}, nil
}

func (d *deployment) loseStore() (func() error, error) {
	files, _ := filepath.Glob(d.dir + "/state/cordon.db*")
	remove := func() (err error) {
		for _, file := range files {
			err = errors.Join(err, os.RemoveAll(file))
		}
		return err
	}
	if err := errors.Join(remove(), os.WriteFile(d.dir+"/state/cordon.db", []byte(newToken()+newToken()), 0o600)); err != nil {
		return nil, err
	}
	return func() error {
		err := remove()
		for _, args := range [][]string{{"store", "restore", d.dir + "/backup"}, {"resume"}} {
			if err == nil {
				_, err = d.cordon(args...)
			}
		}
		if err != nil {
			return err
		}
		return d.audit(drillHost, drillOther, d.value)
	}, d.nothingStarts("cordon.db")
}
