package sandbox

import "github.com/cordon-run/cordon/internal/sandbox/wire"

// Freeze returns once no process of the workload can run. Calls nest, and each
// needs its Thaw, even one that failed. One made before Exec holds the workload
// before its first instruction.
func (s *Sandbox) Freeze() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	s.holds++
	if !s.running {
		return nil
	}
	defer s.limits.cgroups.freeze(true) // afterwards, because init must see each thread stop
	return s.askFreeze(wire.Freeze{})
}

// Thaw undoes one Freeze. After the last, what was running before runs again.
func (s *Sandbox) Thaw() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.holds == 0 {
		return nil
	}
	s.holds--
	if s.holds > 0 || !s.running {
		return nil
	}
	s.limits.cgroups.freeze(false)
	return s.askFreeze(wire.Freeze{Thaw: true})
}

// Refresh has a frozen workload see what has changed beneath the parts of its workspace.
func (s *Sandbox) Refresh() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Refresh: true})
}

// Cover lays a file over one of the host's that a running workload can see. The plan's root must have had LateCovers.
func (s *Sandbox) Cover(c wire.Cover) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Cover: &c})
}

// askFreeze succeeds if init has gone, because so has the workload.
func (s *Sandbox) askFreeze(f wire.Freeze) error {
	_ = s.conn.Send(wire.Request{Freeze: &f}) // if it fails, so does listen
	if failure := <-s.freezes; failure != nil {
		return failure
	}
	return nil
}
