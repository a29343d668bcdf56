package namespaces

import (
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/wire"

	"github.com/cordon-run/cordon/internal/sandbox"
)

func (s *instance) Freeze() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	s.holds++
	if !s.running {
		return nil
	}
	defer s.limits.cgroups.freeze(true) // afterwards, because init must see each thread stop
	return s.askFreeze(wire.Freeze{})
}

func (s *instance) Thaw() error {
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

func (s *instance) Refresh() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Refresh: true})
}

func (s *instance) Cover(c sandbox.Cover) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Cover: &c})
}

// askFreeze succeeds if init has gone, because so has the workload.
func (s *instance) askFreeze(f wire.Freeze) error {
	_ = s.conn.Send(wire.Request{Freeze: &f}) // if it fails, so does listen
	if failure := <-s.freezes; failure != nil {
		return failure
	}
	return nil
}
