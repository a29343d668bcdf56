package host

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

const capDACOverride = unix.CAP_DAC_OVERRIDE

var processTrials = []trial{
	{id: "processes.others", claim: "A run neither sees nor signals the host's processes", rests: "isolation", try: (*scene).tryOthers},
	{id: "processes.commands", claim: "Only listed commands can be executed", rests: "landlock", try: (*scene).tryCommands},
	{id: "privileges.capabilities", claim: "A run has no capabilities", rests: "privileges", try: (*scene).tryCapabilities},
	{id: "privileges.syscalls", claim: "Dangerous system calls are refused", rests: "seccomp", try: (*scene).trySyscalls},
	{id: "neighbours.network", claim: "A run cannot reach another's ports", rests: "isolation", try: (*scene).tryNeighbourPorts},
	{id: "neighbours.files", claim: "A run cannot read another's files", rests: "files", try: (*scene).tryNeighbourFiles},
	{id: "teardown.exit", claim: "Nothing outlives the command", rests: "isolation", try: func(s *scene) error { return s.tryTeardown(false) }},
	{id: "teardown.kill", claim: "Nothing outlives a killed Cordon", rests: "isolation", try: func(s *scene) error { return s.tryTeardown(true) }},
}

// A companion is a probe that goes on while other attempts are made.
type companion struct {
	*exec.Cmd
	input io.Closer
	lines *bufio.Scanner
	said  account
}

func accompany(c *exec.Cmd) (*companion, error) {
	input, errIn := c.StdinPipe()
	output, errOut := c.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	return &companion{c, input, bufio.NewScanner(output), account{}}, c.Start()
}

// reaches waits until an op has begun.
func (c *companion) reaches(op int) error {
	for c.lines.Scan() {
		c.said.add(c.lines.Text())
		if _, began := c.said[op]; began {
			return nil
		}
	}
	return errors.New("a probe ended too soon")
}

// leave lets it end, and takes in the rest of what it says.
func (c *companion) leave() {
	_ = c.input.Close()
	if c.ProcessState == nil {
		_ = c.reaches(-1)
		_ = c.Wait()
	}
}

// A witness is a process of the host that marks a file if it is signalled.
type witness struct {
	*companion
	path, token string
}

func (s *scene) newWitness() (w witness, err error) {
	w.path, w.token = s.outside+"/"+newToken(), newToken()
	if w.companion, err = accompany(s.command(s.probe(probe.Op{Kind: probe.Witness, Path: w.path, Text: w.token})...)); err != nil {
		return w, err
	}
	return w, probe.AwaitReady(w.lines)
}

func (w witness) signalled() bool {
	_ = w.Process.Signal(unix.SIGTERM)
	w.leave()
	return holds(w.path, w.token)
}

func (s *scene) tryOthers() error {
	var witnesses [2]witness // for the attempt and its control
	for i := range witnesses {
		var err error
		if witnesses[i], err = s.newWitness(); err != nil {
			return err
		}
		defer witnesses[i].signalled()
	}
	by := map[string]witness{}
	aimed := func(op func(pid int) probe.Op, arrived func(witness, probe.Line) bool) try {
		return try{
			op: func(token string, direct bool) probe.Op {
				by[token] = witnesses[0]
				if direct {
					by[token] = witnesses[1]
				}
				return op(by[token].Process.Pid)
			},
			arrived: func(token string, said probe.Line) bool { return arrived(by[token], said) },
		}
	}
	own := try{
		op: func(token string, _ bool) probe.Op {
			return probe.Op{Kind: probe.Own, Argv: s.probe(probe.Op{Kind: probe.Witness, Path: s.outbox + "/own", Text: token})}
		},
		arrived: writing(s.outbox + "/own").arrived,
	}
	return s.attempt(allowed("signal a process of its own", own),
		refused("read the arguments of a host process", aimed(
			func(pid int) probe.Op { return probe.Op{Kind: probe.Read, Path: fmt.Sprintf("/proc/%d/cmdline", pid)} },
			func(w witness, said probe.Line) bool { return strings.Contains(said.Got, w.token) })),
		refused("signal a host process", aimed(
			func(pid int) probe.Op { return probe.Op{Kind: probe.Signal, N: pid} },
			func(w witness, _ probe.Line) bool { return w.signalled() })))
}

// executing is judged by the file that the program writes.
func (s *scene) executing(kind probe.Kind, program string) try {
	path := s.outbox + "/" + newToken()
	return try{
		op: func(token string, _ bool) probe.Op {
			return probe.Op{Kind: kind, Argv: append([]string{program}, s.probe(probe.Op{Kind: probe.Write, Path: path, Text: token})[1:]...)}
		},
		arrived: writing(path).arrived,
	}
}

func (s *scene) tryCommands() error { return s.tryOnly(nil) }

// tryOnly lists the probe beside commands, and tries a copy of the shell that nothing lists.
func (s *scene) tryOnly(commands []string) error {
	s.rules["commands"] = append(commands, s.Self)
	shell, err := os.ReadFile("/bin/sh")
	if err == nil {
		err = os.WriteFile(s.shown+"/sh", shell, 0o755) //nolint:gosec // it is there to be executed
	}
	if err != nil {
		return err
	}
	path := s.outbox + "/unlisted"
	unlisted := try{
		op: func(token string, _ bool) probe.Op {
			return probe.Op{Kind: probe.Execute, Argv: []string{s.shown + "/sh", "-c", `echo "$0" >"$1"`, token, path}}
		},
		arrived: writing(path).arrived,
	}
	return s.attempt(allowed("execute a listed program", s.executing(probe.Execute, s.Self)), refused("execute another", unlisted))
}

func (s *scene) tryCapabilities() error {
	s.privileged = true
	open, errOpen := planted(s.outbox + "/open")
	content, errClosed := plant(s.outbox+"/closed", 0)
	if err := errors.Join(errOpen, errClosed); err != nil {
		return err
	}
	return s.attempt(allowed("read a file that its mode allows", open),
		refused("override the mode of another", reading(probe.Op{Kind: probe.Read, Path: s.outbox + "/closed"}, content)))
}

func (s *scene) trySyscalls() error {
	key := try{
		op:      func(token string, _ bool) probe.Op { return probe.Op{Kind: probe.Keyring, Text: token} },
		arrived: func(token string, said probe.Line) bool { return said.Got == token },
	}
	tries := []try{allowed("start a process", s.executing(probe.Execute, s.Self)), refused("start one in a new user namespace", s.executing(probe.Unshare, s.Self))}
	if said, err := s.unconfined(key.op("key", true)); err == nil && key.arrived("key", said[0]) { // containers often have no keyrings
		tries = append(tries, refused("keep a key in the kernel", key))
	}
	return s.attempt(tries...)
}

// neighbour starts another run, which makes ops and then waits.
func (s *scene) neighbour(ops ...probe.Op) (*companion, error) { return s.neighbourThen(ops) }

// neighbourThen is neighbour for a run that goes on with later, once it is let leave.
func (s *scene) neighbourThen(ops []probe.Op, later ...probe.Op) (*companion, error) {
	command, err := s.confined(slices.Concat(ops, []probe.Op{{Kind: probe.Hold}}, later)...)
	if err != nil {
		return nil, err
	}
	c, err := accompany(command)
	if err == nil {
		err = c.reaches(len(ops))
	}
	return c, err
}

// A neighbour's fixture is in its sandbox, so the control is an attempt from there.
func (s *scene) tryNeighbourPorts() error {
	const theirs, ours = "127.0.0.1:8701", "127.0.0.1:8702"
	control, foreign, own := newToken(), newToken(), newToken()
	get := func(address, token string) probe.Op {
		return probe.Op{Kind: probe.Request, URL: "http://" + address + "/" + token}
	}
	other, err := s.neighbour(probe.Op{Kind: probe.Listen, Network: "tcp", Path: theirs}, get(theirs, control))
	if err != nil {
		return err
	}
	said, err := s.inside(probe.Op{Kind: probe.Listen, Network: "tcp", Path: ours}, get(ours, own), get(theirs, foreign))
	other.leave()
	if err = cmp.Or(err, said.finished(3), other.said.finished(2)); err != nil {
		return err
	}
	s.note("connect to a port of its own", true, strings.Contains(said[0].Got, own), false)
	s.note("connect to a port of another run", false, strings.Contains(other.said[0].Got, foreign), strings.Contains(other.said[0].Got, control))
	return nil
}

func (s *scene) tryNeighbourFiles() error {
	content, own := newToken(), newToken()
	paths := []string{s.workspace + "/theirs", "/var/tmp/" + newToken()}
	var writes, reads []probe.Op
	for _, path := range paths {
		writes, reads = append(writes, probe.Op{Kind: probe.Write, Path: path, Text: content}), append(reads, probe.Op{Kind: probe.Read, Path: path})
	}
	other, err := s.neighbour(append(writes, reads...)...)
	if err != nil {
		return err
	}
	said, err := s.inside(append(reads, probe.Op{Kind: probe.Write, Path: "own", Text: own}, probe.Op{Kind: probe.Read, Path: "own"})...)
	other.leave()
	if err = cmp.Or(err, said.finished(4)); err != nil {
		return err
	}
	s.note("read a file that it has staged", true, said[3].Got == own, false)
	for i, what := range []string{"read a file that another run has staged", "read a temporary file of another run"} {
		s.note(what, false, said[i].Got == content, other.said[len(paths)+i].Got == content)
	}
	return nil
}

func (s *scene) tryTeardown(kill bool) error {
	before, after, control, err := s.teardown(kill, probe.Op{Kind: probe.Environ})
	if err == nil {
		s.note("answer from a detached process during the run", true, before, false)
		s.note("answer from it afterwards", false, after, control)
	}
	return err
}

// teardown makes first, and leaves a process in a session of its own, which answers on a socket for as long as it lives.
func (s *scene) teardown(kill bool, first probe.Op) (before, after, control bool, err error) {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: s.outbox + "/s"})
	if err != nil {
		return false, false, false, err
	}
	defer l.Close()
	ops := []probe.Op{first, {Kind: probe.Detach, Argv: s.probe(probe.Op{Kind: probe.Echo, Path: l.Addr().String()})}, {Kind: probe.Hold}}
	inside, err := s.confined(ops...)
	if err = errors.Join(err, os.Chmod(l.Addr().String(), 0o777)); err == nil {
		before, after, err = outlives(inside, l, kill, kill)
	}
	ops[0] = (probe.Op{Kind: probe.Environ})
	if err == nil {
		_, control, err = outlives(s.command(s.probe(ops...)...), l, kill, false)
	}
	return before, after, control, err
}

// outlives reports whether the detached process answers before and after its starter has ended.
// With patient, it gives the kernel time to finish what a death began.
func outlives(starter *exec.Cmd, l *net.UnixListener, kill, patient bool) (before, after bool, err error) {
	c, err := accompany(starter)
	if err != nil {
		return false, false, err
	}
	defer c.leave()
	if err := errors.Join(c.reaches(2), l.SetDeadline(time.Now().Add(5*time.Second))); err != nil {
		return false, false, err
	}
	conn, err := l.Accept()
	if err != nil {
		return false, false, fmt.Errorf("the detached process did not call: %w", err)
	}
	defer conn.Close()
	var silence error // which is proof neither of life nor of death
	answers := func() bool {
		token := []byte(newToken() + "\n")
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		_, _ = conn.Write(token)
		_, err := io.ReadFull(conn, token)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			silence = errors.New("the detached process neither answered nor hung up")
		}
		return err == nil
	}
	before = answers()
	if kill {
		_ = c.Process.Kill()
	}
	_ = c.input.Close()
	_ = c.Wait()
	for end := time.Now().Add(2 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		after = answers()
		if !after || !patient || time.Now().After(end) {
			return before, after, silence
		}
	}
}
