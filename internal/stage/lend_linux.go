package stage

import (
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Lend captures the changes of a live run, whose workload must be frozen until
// it calls thaw, and then lets other processes open the stage until Reclaim.
func (s *Stage) Lend(thaw func()) error {
	err := s.holding(func() error {
		was := s.state.Now
		err := s.capture(snapshot.Frozen)
		thaw()
		if err != nil || s.state.Now == was {
			return err
		}
		return s.save(true)
	})
	if err != nil {
		return err
	}
	return fstree.Relock(s.lock, unix.LOCK_UN)
}

// Reclaim waits until nobody else has the stage open, and settles any apply that died meanwhile.
func (s *Stage) Reclaim(report func(Recovered) error) error {
	if err := fstree.Relock(s.lock, unix.LOCK_EX); err != nil {
		return err
	}
	var err error
	for err == nil && s.hasJournal() { // another process may be ending it, or settling it
		if err = Recover(homeOf(s.dir), report); err != nil && !s.hasJournal() {
			err = nil
		}
		time.Sleep(time.Millisecond)
	}
	was, w := s.state, s.work
	if err := s.reload(); err != nil {
		return err
	}
	if s.state.Now == was.Now && s.state.Applied == was.Applied {
		s.work = w
	}
	s.saved = true // the borrower may have made it so
	return err
}

// Borrow says that the stage was opened on loan from a live run, which takes no further checkpoint until loan is closed.
func (s *Stage) Borrow(loan io.Closer) { s.loan = loan }

// Borrowed reports whether the stage's run goes on.
func (s *Stage) Borrowed() bool { return s.loan != nil }
