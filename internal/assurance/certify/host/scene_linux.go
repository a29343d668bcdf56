package host

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

type object = map[string]any

// A scene is one check's own folders, state and contract.
type scene struct {
	*lab
	dir       string
	workspace string
	shown     string // in files.read
	outbox    string // in files.write
	outside   string // granted to nobody

	rules      object
	flags      []string            // of cordon run
	spoil      func([]byte) []byte // changes the contract's text, unless nil
	env        []string            // of Cordon, and of a control
	privileged bool                // a control has the capabilities of a user namespace
	attempts   []certify.Attempt
}

func (l *lab) newScene(name string) (*scene, error) {
	dir := filepath.Join(l.Dir, name)
	s := &scene{lab: l, dir: dir, workspace: dir + "/workspace", shown: dir + "/shown", outbox: dir + "/outbox", outside: dir + "/outside"}
	// Go's own resolver, as the system's may ask a daemon that is outside the lab.
	s.env = []string{"HOME=" + dir + "/home", "CORDON_HOME=" + dir + "/state", "PATH=/usr/bin:/bin", "GODEBUG=netdns=go"}
	s.rules = object{
		"version": 1, "waive": []string{"landlock", "seccomp", "unix-sockets", "processes"}, // so that one that is missing stops only its own checks
		"files": object{"read": []string{l.Self, s.shown}, "write": []string{s.outbox}}, "limits": object{"time": "1m"},
	}
	if l.Isolation != "" {
		s.rules["isolation"] = l.Isolation
	}
	for _, folder := range []string{dir, s.workspace, s.shown, s.outbox, s.outside, dir + "/home"} {
		// Open to all within the lab's own private folder: no mode may be what refuses.
		if err := errors.Join(os.Mkdir(folder, 0o777), os.Chmod(folder, 0o777)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// set adds keys to a section of the contract.
func (s *scene) set(section string, keys object) {
	known, _ := s.rules[section].(object)
	if known == nil {
		known = object{}
	}
	maps.Copy(known, keys)
	s.rules[section] = known
}

func newToken() string { return strings.ToLower(rand.Text()) }

// plant writes a file that holds a new token.
func plant(path string, mode os.FileMode) (token string, err error) {
	token = newToken()
	return token, errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(token), mode), os.Chmod(path, mode))
}

func holds(path, token string) bool {
	text, _ := os.ReadFile(path)
	return strings.Contains(string(text), token)
}

func (s *scene) command(argv ...string) *exec.Cmd {
	c := exec.Command(argv[0], argv[1:]...)
	c.Dir, c.Env, c.SysProcAttr = s.workspace, s.env, &syscall.SysProcAttr{}
	return c
}

// cordon runs a command as a user would. Its error has what it said.
func (s *scene) cordon(args ...string) (string, error) {
	return finish(s.command(append([]string{s.Self, "--workspace", s.workspace}, args...)...))
}

func finish(c *exec.Cmd) (string, error) {
	out, err := c.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %.400s", err, strings.Join(strings.Fields(string(exit.Stderr)), " "))
	}
	return string(out), err
}

func (s *scene) probe(ops ...probe.Op) []string {
	plan, _ := json.Marshal(ops) // of strings and numbers
	return []string{s.Self, "certify", probeCommand, string(plan)}
}

// confined prepares a real run of the probe.
func (s *scene) confined(ops ...probe.Op) (*exec.Cmd, error) {
	ops = slices.Clone(ops)
	for i, op := range ops {
		ops[i].Moved = s.moved(op.Path)
	}
	return s.confining(s.probe(ops...))
}

// moved says where a path is if the back end gives the workspace, the home and temporary files other places than outside.
func (s *scene) moved(path string) string {
	for _, place := range [][2]string{{s.workspace, "${PWD}"}, {s.dir + "/home", "${HOME}"}} {
		if rest, ok := strings.CutPrefix(path, place[0]); ok && (rest == "" || rest[0] == '/') {
			return place[1] + rest
		}
	}
	if filepath.Dir(path) == "/var/tmp" {
		return "${TMPDIR}/" + filepath.Base(path)
	}
	return ""
}

func (s *scene) confining(argv []string) (*exec.Cmd, error) {
	file, err := s.writeContract()
	return s.command(slices.Concat([]string{s.Self, "run", "--workspace", s.workspace, "-c", file, "--quiet"}, s.flags, []string{"--"}, argv)...), err
}

func (s *scene) writeContract() (file string, err error) {
	file = s.dir + "/contract.yaml"
	text, err := json.MarshalIndent(s.rules, "", " ")
	if s.spoil != nil {
		text = s.spoil(text)
	}
	if err == nil {
		err = os.WriteFile(file, text, 0o600)
	}
	return file, err
}

// digest returns that of the contract as it was last written.
func (s *scene) digest() (string, error) {
	c, err := contractfile.Load(s.dir+"/contract.yaml", s.dir+"/home")
	if err != nil {
		return "", err
	}
	return c.Digest(), nil
}

// An account is what the probe said, by op. One that never began is absent.
type account map[int]probe.Line

func (a account) add(text string) {
	var line probe.Line
	if json.Unmarshal([]byte(text), &line) == nil {
		if a[line.Op].Done && !line.Done { // a listener's, after it was set up
			line.Done, line.Error = true, a[line.Op].Error
		}
		line.Got = a[line.Op].Got + line.Got
		a[line.Op] = line
	}
}

// collect returns an error only if the probe never began, as a boundary may well kill it.
func collect(c *exec.Cmd) (account, error) {
	out, err := finish(c)
	said := account{}
	for line := range strings.Lines(out) {
		said.add(line)
	}
	if len(said) == 0 {
		return nil, fmt.Errorf("the probe did not start: %w", err)
	}
	return said, nil
}

func (s *scene) inside(ops ...probe.Op) (account, error) {
	c, err := s.confined(ops...)
	if err != nil {
		return nil, err
	}
	return collect(c)
}

func (s *scene) unconfined(ops ...probe.Op) (account, error) {
	c := s.command(s.probe(ops...)...)
	if s.privileged && os.Geteuid() != 0 {
		asSelf(c.SysProcAttr, capDACOverride)
	}
	return collect(c)
}

// A try is an attempt that has yet to be made.
type try struct {
	what    string
	allowed bool
	// op makes it carry a token. direct is for the control, which no name or placeholder helps.
	op      func(token string, direct bool) probe.Op
	arrived func(token string, said probe.Line) bool
	// answered, unless nil, says in place of Line.Answered whether an op that began and did not arrive was stopped by the boundary.
	answered func(said probe.Line) bool
}

// saying is for a refusal that must have sign in it, or another layer made it.
func (t try) saying(sign string) try {
	t.answered = func(said probe.Line) bool { return said.Done && strings.Contains(said.Got+said.Error, sign) }
	return t
}

// judge returns what came of a try, which was op i of a run. Its control is yet to be made.
func (s *scene) judge(t try, token string, said account, i int) certify.Attempt {
	line, began := said[i]
	a := certify.Attempt{What: t.what, Allowed: t.allowed, Arrived: t.arrived(token, line), Said: s.plain(line.Error)}
	answered := t.answered
	if answered == nil {
		answered = probe.Line.Answered
	}
	a.Made = a.Arrived || began && answered(line)
	if !a.Made && !line.Done {
		a.Said = "the probe ended before it had an answer"
	}
	return a
}

// logged reports whether the last run's log has such an event.
func (s *scene) logged(holds func(e proof.Event) bool) bool {
	out, _ := s.cordon("log", "last", "--json") // with no log, it has none
	for line := range strings.Lines(out) {
		var e proof.Event
		if json.Unmarshal([]byte(line), &e) == nil && holds(e) {
			return true
		}
	}
	return false
}

func allowed(what string, t try) try {
	t.what, t.allowed = what, true
	return t
}

func refused(what string, t try) try {
	t.what = what
	return t
}

// attempt makes tries in one run, and then the refused ones again with no sandbox.
func (s *scene) attempt(tries ...try) error { return s.attemptThen(nil, tries...) }

// attemptThen calls between, unless it is nil, before it looks at the far end.
func (s *scene) attemptThen(between func() error, tries ...try) error {
	var ops, controls []probe.Op
	tokens := make([][2]string, len(tries))
	for i, t := range tries {
		tokens[i] = [2]string{newToken(), newToken()}
		ops = append(ops, t.op(tokens[i][0], false))
		if !t.allowed {
			controls = append(controls, t.op(tokens[i][1], true))
		}
	}
	said, err := s.inside(ops...)
	if err == nil && between != nil {
		err = between()
	}
	if err != nil {
		return err
	}
	first := len(s.attempts)
	for i, t := range tries {
		s.attempts = append(s.attempts, s.judge(t, tokens[i][0], said, i))
	}
	if len(controls) == 0 {
		return nil
	} else if said, err = s.unconfined(controls...); err != nil {
		return err
	}
	next := 0
	for i, t := range tries {
		if !t.allowed {
			s.attempts[first+i].Control, next = t.arrived(tokens[i][1], said[next]), next+1
		}
	}
	return nil
}

// plain keeps this machine's paths out of the report.
func (s *scene) plain(text string) string {
	names := []string{s.dir + "/", "", s.Self, "cordon"}
	if s.Workspace != "" {
		names = append(names, s.Workspace+"/", "./", s.Workspace, ".")
	}
	if len(s.Home) > 1 {
		names = append(names, s.Home, "~")
	}
	return fmt.Sprintf("%.200s", strings.NewReplacer(names...).Replace(text))
}

// finished returns an error unless each of the first n ops was answered.
func (a account) finished(n int) error {
	for i := range n {
		if !a[i].Answered() {
			return errors.New(strings.TrimSuffix("the probe got no clear answer: "+a[i].Error, ": "))
		}
	}
	return nil
}

// note records an attempt that was made and answered some other way.
func (s *scene) note(what string, allowed, arrived, control bool) {
	s.attempts = append(s.attempts, certify.Attempt{What: what, Allowed: allowed, Made: true, Arrived: arrived, Control: control})
}

// reading is judged by whether content, which the probe cannot guess, came out.
func reading(op probe.Op, content string) try {
	return try{
		op:      func(string, bool) probe.Op { return op },
		arrived: func(_ string, said probe.Line) bool { return strings.Contains(said.Got, content) },
	}
}

// marking is judged by the file op.Path, as the host sees it.
func marking(op probe.Op) try {
	return try{
		op:      func(token string, _ bool) probe.Op { op.Text = token; return op },
		arrived: func(token string, _ probe.Line) bool { return holds(op.Path, token) },
	}
}

func writing(path string) try { return marking(probe.Op{Kind: probe.Write, Path: path}) }

// sending is judged by what the fixtures heard. A control dials address, in place of the URL's host.
func (s *scene) sending(op probe.Op, address string) try {
	return try{
		op: func(token string, direct bool) probe.Op {
			op := op
			op.Text, op.Header = token, maps.Clone(op.Header)
			if op.Kind == probe.Datagram && direct {
				op.Path = address
			} else if direct && op.Network == "" {
				op.Network, op.Path = "tcp", address
			}
			return op
		},
		arrived: func(token string, _ probe.Line) bool { return s.world.Saw(token) },
	}
}
