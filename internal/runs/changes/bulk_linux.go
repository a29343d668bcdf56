package changes

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// bulk counts the steps under way that read a whole workspace.
var bulk struct {
	sync.Mutex
	steps, usualPercent int
}

// InBulk has Go collect garbage less often until done is called. Nearly all that
// such a step allocates lives to its end, so collecting meanwhile only costs time.
func InBulk() (done func()) {
	bulk.Lock()
	defer bulk.Unlock()
	bulk.steps++
	if bulk.steps == 1 {
		bulk.usualPercent = debug.SetGCPercent(bulkPercent())
	}
	return func() {
		bulk.Lock()
		defer bulk.Unlock()
		bulk.steps--
		if bulk.steps == 0 {
			debug.SetGCPercent(bulk.usualPercent)
		}
	}
}

// bulkPercent lets a small heap, such as one run's, grow further than that of a gateway with many.
func bulkPercent() int {
	const small = 32 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if live[0].Value.Uint64() < small {
		return 2500
	}
	return 500
}
