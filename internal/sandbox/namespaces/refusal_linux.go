package namespaces

import (
	"errors"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
)

// mayRefuseLater reports whether the host could let namespaces be made, and then refuse their use.
var mayRefuseLater = sync.OnceValue(func() bool {
	profile := machine.Setting("/proc/self/attr/current")
	restricted := machine.Setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" && !strings.HasSuffix(profile, " (unconfined)")
	return restricted || strings.HasSuffix(profile, " (enforce)") || procIsMasked()
})

// NewUnlessRefused is New, unless the host refuses this back end for good. It finds that out before anything is staged.
func (b *Backend) NewUnlessRefused() (sandbox.Instance, *sandbox.HostError) {
	s, tried := b.New().(*instance), mayRefuseLater()
	<-s.spawned
	err := s.err
	if err == nil && tried {
		_, err = s.Build(sandbox.Spec{})
	}
	if refusal, ok := errors.AsType[*sandbox.HostError](err); ok && refusal.Lasting {
		s.End()
		return nil, refusal
	} else if tried {
		s.Close()
		return b.New(), nil
	}
	return s, nil
}
