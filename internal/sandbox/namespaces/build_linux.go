package namespaces

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/limits"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

func (s *instance) Build(p sandbox.Spec) (*sandbox.Report, error) {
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
	ready, files, err := s.Set(setup, fds)
	if err != nil {
		return nil, diagnose(err)
	}
	s.hostFiles = HostFiles{files[wire.RuntimeConfig], files[wire.RuntimeRoot], files[wire.GuestListener], files[wire.ConsoleListener], files[wire.Messages]}
	s.Limits.Proc, s.Limits.Temp, s.mounts = files[wire.Proc], files[wire.Temp], files[wire.Mounts]
	if p.OneOfMany { // it serves only to make the end quicker
		_, s.mounts = s.mounts.Close(), nil
	}
	s.network = sandbox.Network{DNSDatagrams: files[wire.DNSDatagrams], DNSStreams: files[wire.DNSStreams], Notices: files[wire.Notices]}
	for _, r := range []sandbox.Redirected{
		{Streams: files[wire.Streams4], Datagrams: files[wire.Datagrams4], Raw: files[wire.Raw4], Tap: files[wire.Tap4]},
		{Streams: files[wire.Streams6], Datagrams: files[wire.Datagrams6], Raw: files[wire.Raw6], Tap: files[wire.Tap6]},
	} {
		if r.Raw != nil {
			s.network.Redirected = append(s.network.Redirected, r)
		} else if r.Streams != nil {
			s.network.Proxy = r.Streams
		}
	}
	return s.report(p, ready), nil
}

func (s *instance) setup(p sandbox.Spec) (setup *wire.Setup, fds []int, err error) {
	setup = &wire.Setup{
		Root: p.Root, UID: os.Geteuid(), GID: os.Getegid(), Shifted: s.hostID != 0,
		Commands: p.Commands, Path: p.Path, Streams: p.Streams, Strict: p.Strict, Nested: p.Nested, Observe: p.Observe, Waive: p.Waive, TimeLimit: p.Limits.Time,
	}
	if s.hosts { // the runtime's kernel says who the workload is
		setup.AsRoot = p.AsRoot
	} else if p.AsRoot != s.asRoot {
		return nil, nil, errors.New("the sandbox was begun for another user than its plan has")
	} else if p.AsRoot {
		setup.UID, setup.GID, setup.AsRoot = 0, 0, true
	}
	if p.Nested && setup.UID == 0 { // its namespaces could give a file capabilities that hold on the host
		return nil, nil, errors.New("nested is for ordinary users, and this run is root's; start it as another user")
	}
	if p.Strict && !s.hosts {
		setup.Waive.Seccomp = false
		self, err := os.Executable()
		if err != nil {
			return nil, nil, err
		}
		setup.Root.Mounts = append(slices.Clone(p.Root.Mounts), sandbox.Mount{Source: self, Target: wire.StrictPath})
	}
	if setup.Shifted {
		if fds, err = s.shift(setup); err != nil {
			return nil, nil, diagnose(err)
		}
	}
	s.Limits = limits.New(p.Limits)
	cgroups, err := s.Limits.Plan(setup, s.size())
	if s.hosts {
		setup.Hosts, setup.Nested = true, true
		setup.FileSize = 0 // a kernel keeps its memory in a file
	}
	return setup, append(fds, cgroups...), err
}

func (s *instance) report(p sandbox.Spec, ready *wire.Ready) *sandbox.Report {
	r := &sandbox.Report{Unobserved: ready.Unobserved, Transparent: ready.NoRedirect == ""}
	add := func(name, mechanism string, holds bool) {
		if holds {
			r.Protections = append(r.Protections, sandbox.Protection{Name: name, Mechanism: mechanism, Status: sandbox.Enforced})
		} else {
			r.Protections = append(r.Protections, sandbox.Protection{Name: name, Mechanism: "none", Status: sandbox.Waived})
		}
	}
	add(sandbox.Isolation, "namespaces, on the host's kernel", true)
	add("namespaces", "user, mount, PID, network, IPC, UTS and cgroup namespaces", true)
	add("privileges", s.privileges(), true)
	add("files", "a root built from an allow list", true)
	add("landlock", fmt.Sprintf("Landlock ABI %d", ready.LandlockABI), ready.LandlockABI > 0 && !p.Nested)
	if p.Nested {
		r.Protections = append(r.Protections, sandbox.Protection{Name: "nested", Status: sandbox.Waived, Mechanism: "the workload may make namespaces and mounts, " +
			"and has capabilities in them; given up are Landlock, the filter's refusal of those calls, the bar on setuid files made by openat2, and sampling of the memory in its own tmpfs"})
	}
	add("seccomp", "seccomp filter", ready.Seccomp)
	add("unix-sockets", ready.SocketGuard, ready.SocketGuard != "")
	if r.Transparent {
		add("network", "no route out; nftables hands connections to the gate", true)
	} else {
		add("network", "no route out; proxy variables lead to the gate, because nftables failed: "+ready.NoRedirect, true)
	}
	if p.Commands != nil {
		add("commands", "Landlock execute rules", true)
	}
	r.Protections = append(r.Protections, s.Limits.Protections()...)
	if ready.NoRepair != "" {
		r.Notes = append(r.Notes, "folders that came from the host cannot be renamed: "+ready.NoRepair)
	}
	for _, skipped := range ready.Skipped {
		r.Notes = append(r.Notes, "left out "+skipped)
	}
	return r
}

func (s *instance) privileges() string {
	const common = "no capabilities, no new privileges"
	if s.hostID != 0 {
		return fmt.Sprintf("%s, host user %d in place of root", common, s.hostID)
	}
	return common
}
