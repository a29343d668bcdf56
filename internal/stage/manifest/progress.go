package manifest

import "sync"

// Progress says how far a long step has come. Total is 0 if it is not known.
type Progress struct {
	Step        string
	Done, Total int
	Bytes       int64
	AllBytes    int64 // for a step that counts bytes, and no paths
	Over        bool  // the last report of this step
}

// A Meter counts the paths of one step, for any number of goroutines. A nil one does nothing.
type Meter struct {
	mu       sync.Mutex
	progress Progress
	tell     func(Progress)
}

// NewMeter returns a meter that calls tell, one call at a time, or nil if tell is nil.
func NewMeter(tell func(Progress), step string, total int) *Meter {
	if tell == nil {
		return nil
	}
	return &Meter{progress: Progress{Step: step, Total: total}, tell: tell}
}

// Count adds one path.
func (m *Meter) Count(size int64) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress.Done++
	m.progress.Bytes += size
	m.tell(m.progress)
}

// End says that the step is over.
func (m *Meter) End() {
	if m != nil {
		m.progress.Over = true
		m.tell(m.progress)
	}
}
