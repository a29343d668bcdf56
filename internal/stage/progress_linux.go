package stage

// A meter counts the paths of one step. A nil one does nothing.
type meter struct {
	Progress
	tell func(Progress)
}

func newMeter(tell func(Progress), step string, total int) *meter {
	if tell == nil {
		return nil
	}
	return &meter{Progress{Step: step, Total: total}, tell}
}

func (m *meter) count(size int64) {
	if m != nil {
		m.Done, m.Bytes = m.Done+1, m.Bytes+size
		m.tell(m.Progress)
	}
}

func (m *meter) end() {
	if m != nil {
		m.Over = true
		m.tell(m.Progress)
	}
}

// OnProgress has f told of each path that is copied or written, on the goroutine that does it.
func (s *Stage) OnProgress(f func(Progress)) { s.progress = f }
