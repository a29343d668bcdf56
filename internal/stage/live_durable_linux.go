package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	flushedFile  = "flushed"  // the boot, and the time before which all that was staged is on disk
	doubtfulFile = "doubtful" // the spans of time whose writes a power cut may have damaged
)

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Anchor makes a new stage outlast a power cut, though not yet what is written to it.
// Like Flush, it may be called while the workload runs and the Stage is in use.
func (s *Stage) Anchor() error { return syncPaths(s.path(setupFile), s.dir, filepath.Dir(s.dir)) }

// Flush makes durable all that the workload has written so far. It flushes the
// whole filesystem, so as not to walk a tree that the workload is changing.
func (s *Stage) Flush() error {
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	began, err := fileTime(dir)
	if err == nil {
		err = unix.Syncfs(int(dir.Fd()))
	}
	if err != nil {
		return fmt.Errorf("flush the staged files: %w", err)
	}
	temp := s.path(flushedFile + ".tmp")
	if err := errors.Join(os.WriteFile(temp, fmt.Appendf(nil, "%s %d\n", bootID(), began), 0o600), syncPaths(temp)); err != nil {
		return err
	}
	return os.Rename(temp, s.path(flushedFile))
}

// Doubt notes, for a run that was cut off, that its files count as doubtful if
// they were written after the last Flush and the machine has started again since.
func (s *Stage) Doubt(started time.Time) error {
	var boot string
	var flushed int64
	text, _ := os.ReadFile(s.path(flushedFile))
	if _, err := fmt.Sscan(string(text), &boot, &flushed); err != nil || flushed < started.UnixNano()-int64(time.Second) {
		var up unix.Timespec // it was never flushed in this round
		if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &up); err != nil || time.Since(started) < time.Duration(up.Nano()) {
			return err
		}
		flushed = s.setup.Trees[0].Start
	} else if boot == bootID() {
		return nil
	}
	now, err := fileTime(s.lock)
	if err != nil {
		return err
	}
	spans, err := s.doubtfulSpans()
	return errors.Join(err, writeRecord(s.path(doubtfulFile), append(spans, [2]int64{flushed, now}), true))
}

func (s *Stage) doubtfulSpans() (spans [][2]int64, err error) {
	if err = readRecord(s.path(doubtfulFile), &spans); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return spans, err
}

// Doubtful lists the unapplied files that may be incomplete, until each is written again.
func (s *Stage) Doubtful() (paths []string, err error) {
	spans, err := s.doubtfulSpans()
	if len(spans) == 0 {
		return nil, err
	}
	m, err := s.latest()
	if err != nil {
		return nil, err
	}
	for _, e := range m.Entries {
		for _, span := range spans {
			if e.pending() && e.New.Type == typeFile && e.New.Ctime >= span[0] && e.New.Ctime < span[1] {
				paths = append(paths, s.change(e, e.expected(), e.New).Path)
				break
			}
		}
	}
	return paths, nil
}
