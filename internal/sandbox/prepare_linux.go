package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A Plan says what to build.
type Plan struct {
	Root     wire.Root
	Contract *contract.Contract // for its commands, limits and waivers
	Path     string             // where the commands are looked up
	Streams  [3]wire.Stream
	Strict   bool // deny writes, sockets and new processes
	// Size sets the default limits. Nil means this machine's.
	Size *machine.Size
}

// Status says how far a protection holds.
type Status string

// The statuses.
const (
	Enforced   Status = "enforced"
	BestEffort Status = "best-effort" // it can be overshot or got round; the mechanism says how it works
	Waived     Status = "waived"      // the host lacks it and the contract allows that
)

// A Protection is one thing that confines the workload.
type Protection struct {
	Name, Mechanism string
	Status          Status
}

// A Report says what was really built.
type Report struct {
	Protections []Protection
	Transparent bool     // connections are redirected, so programs need no proxy variables
	Notes       []string // conveniences that are missing
}

// Prepare builds the sandbox. When it succeeds, every protection is in place.
func (s *Sandbox) Prepare(p Plan) (*Report, error) {
	<-s.spawned
	if s.err != nil {
		return nil, s.err
	}
	if err := s.checkIdentity(); err != nil {
		return nil, err
	}
	setup, fds, err := s.setup(p)
	defer wire.CloseAll(fds)
	if err != nil {
		return nil, err
	}
	r, err := s.expect(wire.IsReady, wire.Request{Setup: setup}, fds...)
	if err != nil {
		return nil, diagnose(err)
	}
	if r.Ready == nil || len(r.Ready.Roles) != len(r.fds) {
		wire.CloseAll(r.fds)
		return nil, errors.New("the sandbox handed out the wrong descriptors")
	}
	for i, role := range r.Ready.Roles {
		s.files[role] = os.NewFile(uintptr(r.fds[i]), "sandbox")
	}
	s.limits.proc, s.limits.temp = s.Take(wire.Proc), s.Take(wire.Temp)
	return s.report(p, r.Ready), nil
}

func (s *Sandbox) setup(p Plan) (setup *wire.Setup, fds []int, err error) {
	c := p.Contract
	setup = &wire.Setup{
		Root: p.Root, UID: os.Geteuid(), GID: os.Getegid(), Shifted: s.hostID != 0,
		Commands: c.Commands, Path: p.Path, Streams: p.Streams, Strict: p.Strict,
		Waive: wire.Waivers{
			Landlock: c.Waives(contract.WaiveLandlock), Seccomp: c.Waives(contract.WaiveSeccomp) && !p.Strict,
			UnixSockets: c.Waives(contract.WaiveUnixSockets),
		},
	}
	if p.Strict {
		self, err := os.Executable()
		if err != nil {
			return nil, nil, err
		}
		setup.Root.Mounts = append(slices.Clone(p.Root.Mounts), wire.Mount{Source: self, Target: wire.StrictPath})
	}
	if setup.Shifted {
		if setup.Root.Mounts, fds, err = s.shift(setup.Root.Mounts); err != nil {
			return nil, nil, diagnose(err)
		}
	}
	s.limits = &limiter{}
	size := s.size()
	if p.Size != nil {
		size = *p.Size
	}
	cgroups, err := s.limits.plan(c, setup, size)
	return setup, append(fds, cgroups...), err
}

func (s *Sandbox) report(p Plan, ready *wire.Ready) *Report {
	r := &Report{Transparent: ready.NoRedirect == ""}
	add := func(name, mechanism string, holds bool) {
		if holds {
			r.Protections = append(r.Protections, Protection{name, mechanism, Enforced})
		} else {
			r.Protections = append(r.Protections, Protection{name, "none", Waived})
		}
	}
	add("namespaces", "user, mount, PID, network, IPC, UTS and cgroup namespaces", true)
	add("privileges", s.privileges(), true)
	add("files", "a root built from an allow list", true)
	add("landlock", fmt.Sprintf("Landlock ABI %d", ready.LandlockABI), ready.LandlockABI > 0)
	add("seccomp", "seccomp filter", ready.Seccomp)
	add("unix-sockets", ready.SocketGuard, ready.SocketGuard != "")
	if r.Transparent {
		add("network", "no route out; nftables hands connections to the gate", true)
	} else {
		add("network", "no route out; proxy variables lead to the gate, because nftables failed: "+ready.NoRedirect, true)
	}
	if p.Contract.Commands != nil {
		add("commands", "Landlock execute rules", true)
	}
	r.Protections = append(r.Protections, s.limits.protections...)
	if ready.NoRepair != "" {
		r.Notes = append(r.Notes, "folders that came from the host cannot be renamed: "+ready.NoRepair)
	}
	for _, skipped := range ready.Skipped {
		r.Notes = append(r.Notes, "left out "+skipped)
	}
	return r
}

func (s *Sandbox) privileges() string {
	const common = "no capabilities, no new privileges"
	if s.hostID != 0 {
		return fmt.Sprintf("%s, host user %d in place of root", common, s.hostID)
	}
	return common
}
