package supervisor

import (
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/gvisor"
	"github.com/cordon-run/cordon/internal/sandbox/landlock"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces"
)

// Backends is the one place that chooses a back end. Its zero value is ready for use.
type Backends struct {
	ahead *namespaces.Backend
	fixed sandbox.Backend // for every isolation, in tests
}

// WithInit returns back ends whose first sandbox can use an init that was started before the command line was read.
// first may be nil. The caller calls Close.
func WithInit(first *namespaces.Init) Backends {
	if first == nil {
		return Backends{}
	}
	return Backends{ahead: namespaces.Ahead(first)}
}

// Close ends that init, if no sandbox has used it.
func (b Backends) Close() {
	if b.ahead != nil {
		b.ahead.Close()
	}
}

// A Spare keeps one init ready for a process that makes sandbox after sandbox. Its zero value has none yet. The caller calls Close.
type Spare struct{ backend namespaces.Backend }

// Backends returns back ends that use it.
func (s *Spare) Backends() Backends { return Backends{ahead: &s.backend} }

// Close ends the init.
func (s *Spare) Close() { s.backend.Close() }

// Refill starts the init, if another run like x could use it.
func (s *Spare) Refill(x *Run) {
	if x.box.Network().Exchange == nil && x.Contract.User != contract.Root {
		s.backend.StartSpare()
	}
}

// For returns the back end that gives an isolation.
func (b Backends) For(kind contract.Isolation) sandbox.Backend {
	if b.fixed != nil {
		return b.fixed
	} else if kind == contract.Landlock {
		return landlock.Backend{}
	} else if kind == contract.GVisor {
		return gvisor.Backend{Within: b.ahead}
	} else if b.ahead != nil {
		return b.ahead
	}
	return &namespaces.Backend{}
}
