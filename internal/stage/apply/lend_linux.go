package apply

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Lend captures the changes of a live run, whose workload must be frozen until
// it calls thaw, and then lets other processes open the stage until Reclaim.
func Lend(s *stage.Stage, thaw func()) error {
	err := s.WithContentsKept(func() error {
		was := s.Rec.Now
		err := s.CaptureView(snapshot.Frozen)
		thaw()
		if err != nil || s.Rec.Now == was {
			return err
		}
		return s.Save(true)
	})
	if err != nil {
		return err
	}
	return fstree.Relock(s.Folder, unix.LOCK_UN)
}

// Reclaim waits until nobody else has the stage open, and settles any apply that died meanwhile.
func Reclaim(s *stage.Stage, report func(Recovered) error) error {
	if err := fstree.Relock(s.Folder, unix.LOCK_EX); err != nil {
		return err
	}
	var err error
	for err == nil && hasJournal(s) { // another process may be ending it, or settling it
		if err = Recover(stage.HomeOf(s.Dir), report); err != nil && !hasJournal(s) {
			err = nil
		}
		time.Sleep(time.Millisecond)
	}
	was, w := s.Rec, s.Latest
	if err := s.Reload(); err != nil {
		return err
	}
	if s.Rec.Now == was.Now && s.Rec.Applied == was.Applied {
		s.Latest = w
	}
	s.IsSaved = true // the borrower may have made it so
	return err
}
