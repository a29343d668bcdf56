package namespaces

import (
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
)

// A spare is an init that waits for the next sandbox. It has its namespaces and no plan, and nothing has run in it.
type spare struct {
	*instance
	mountTable int // the caller's, opened before init got its copy
}

// StartSpare has an init ready for the next sandbox, unless one is. If it cannot, that sandbox starts its own and says why.
func (b *Backend) StartSpare() {
	if b.spare.Load() != nil {
		return
	}
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	if other := b.spare.Swap(&spare{adopt(spawn.Start()), table}); other != nil {
		other.discard()
	}
}

// takeSpare returns nil unless there is one that a new init would not differ from.
func (b *Backend) takeSpare() *instance {
	s := b.spare.Swap(nil)
	if s == nil {
		return nil
	} else if !s.isCurrent() {
		s.discard()
		return nil
	}
	_ = unix.Close(s.mountTable)
	return s.instance
}

// isCurrent is false once anything has been mounted or unmounted, as a plan's paths might lead init to other files than they were checked for.
func (s *spare) isCurrent() bool {
	<-s.spawned
	select {
	case <-s.reaped:
		return false
	default:
	}
	changes, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mountTable), Events: unix.POLLPRI}}, 0)
	return s.err == nil && err == nil && changes == 0
}

func (s *spare) discard() {
	s.Close()
	_ = unix.Close(s.mountTable)
}
