package namespaces

import (
	"bufio"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/wire"
)

// gatherFor lets executions collect in their pipe, so that the supervisor is not woken for each one of a build.
const gatherFor = 20 * time.Millisecond

// Observe reads a pipe, which keeps what init wrote even if init is killed.
func (s *instance) Observe() func() []sandbox.Execution {
	const pipeSize, most = 64 << 10, 4096
	pipe := s.executions.Swap(nil)
	from, busy := bufio.NewReaderSize(pipe, pipeSize), false
	return func() (seen []sandbox.Execution) {
		if !busy {
			select {
			case <-s.reaped:
			case <-time.After(gatherFor):
			}
		}
		_, _ = from.Peek(1)
		busy = from.Buffered() > pipeSize/4
		for len(seen) == 0 || from.Buffered() > 0 && len(seen) < most {
			e, err := wire.ReadExecution(from)
			if err != nil {
				_ = pipe.Close()
				from.Reset(pipe)
				break
			}
			seen = append(seen, e)
		}
		return seen
	}
}
