package run

import (
	"runtime/debug"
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
	const percent = 500
	bulk.Lock()
	defer bulk.Unlock()
	bulk.steps++
	if bulk.steps == 1 {
		bulk.usualPercent = debug.SetGCPercent(percent)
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
