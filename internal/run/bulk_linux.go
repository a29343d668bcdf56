package run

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

// inBulk has Go collect garbage less often until done is called. Nearly all that
// such a step allocates lives to its end, so collecting meanwhile only costs time.
func inBulk() (done func()) {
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

// bulkPercent lets a small heap grow by about 100 MiB before it is collected, and a large one by five times its size.
func bulkPercent() int {
	const room, leastHeap = 100 << 20, 4 << 20 // Go takes a smaller heap to have the second size
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	return int(max(500, 100*room/max(leastHeap, live[0].Value.Uint64())))
}
