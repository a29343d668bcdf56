package remote

import (
	"bufio"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// Executions are left to collect in their pipe, so that the supervisor is not woken for each one of a build.
// The time doubles while they keep coming, and is short again after a quiet spell or if the pipe might fill.
const shortestGather, longestGather = 2 * time.Millisecond, 400 * time.Millisecond

// Observe reads a pipe, which keeps what init wrote even if init is killed.
func (s *Instance) Observe() func() []sandbox.Execution {
	const most = 4096
	pipe := s.executions.Swap(nil)
	from, gather := bufio.NewReaderSize(pipe, wire.ExecutionsPipeSize), shortestGather
	return func() (seen []sandbox.Execution) {
		select {
		case <-s.init.Reaped():
		case <-time.After(gather):
		}
		began := time.Now()
		_, _ = from.Peek(1)
		gather = min(2*gather, longestGather)
		if time.Since(began) > longestGather/4 || from.Buffered() > wire.ExecutionsPipeSize/8 {
			gather = shortestGather
		}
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
