package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A Worker shows that a process that may act is alive, and which of the
// operators' acts it has obeyed.
type Worker struct {
	ID    string
	lock  fileLock
	lease *lease // nil unless the store is shared
}

func (s *Store) workerFile(id string) string { return filepath.Join(s.home, "workers", id) }

// Enlist makes this process a worker until Leave, or until it ends.
func (s *Store) Enlist() (*Worker, error) {
	id := fmt.Sprintf("%d-%s", os.Getpid(), NewRunID())
	lock, err := awaitFile(context.Background(), s.workerFile(id))
	if err != nil {
		return nil, fmt.Errorf("register this process: %w", err)
	}
	w := &Worker{ID: id, lock: lock}
	if s.shared == nil {
		err = s.checkUnmoved()
	} else if err = s.markMoved(); err == nil {
		w.lease, err = s.shared.enlist(id, s.host)
	}
	if err != nil {
		lock.release()
		return nil, fmt.Errorf("register this process: %w", err)
	}
	return w, nil
}

// Acknowledge says that the worker has obeyed all acts up to an Epoch.
func (w *Worker) Acknowledge(epoch int64) error {
	if w.lease != nil {
		return w.lease.acknowledge(epoch)
	}
	_, err := w.lock.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(epoch)), 0)
	return err
}

// Leave ends the worker.
func (w *Worker) Leave() {
	if w.lease != nil {
		w.lease.leave()
	}
	w.lock.release()
}

// Lapsed reports whether other machines are about to take the worker for dead, or do.
// No pause waits for it then, so it must stop whatever a pause would.
func (w *Worker) Lapsed() bool { return w.lease != nil && w.lease.db.fenced() != nil }

// Alive reports whether a worker may still act. If it cannot tell, it may.
func (s *Store) Alive(id string) bool {
	if s.shared != nil && id != "" {
		alive, err := s.stillLeased(id)
		return alive || err != nil
	}
	return id != "" && held(s.workerFile(id))
}

func held(path string) bool {
	lock, err := lockFile(path)
	if lock.File != nil {
		lock.release()
	}
	return err != nil || lock.File == nil
}

// AwaitWorkers waits until every living worker has obeyed all that operators
// have done so far. It names the processes that had not when ctx ended.
func (s *Store) AwaitWorkers(ctx context.Context) (late []string, err error) {
	epoch, err := s.Epoch()
	if err != nil {
		return nil, err
	}
	for round := 0; ; round++ {
		if round%100 == 0 { // again, for a worker that enlisted meanwhile
			if err := s.Ring(); err != nil {
				return nil, err
			}
		}
		if late, err = s.behind(epoch); err != nil || len(late) == 0 || ctx.Err() != nil {
			return late, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (s *Store) behind(epoch int64) (late []string, err error) {
	if s.shared != nil {
		return s.leasedBehind(epoch)
	}
	workers, err := os.ReadDir(s.workerFile(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, w := range workers {
		seen, _ := os.ReadFile(s.workerFile(w.Name()))
		if (len(seen) != 8 || int64(binary.BigEndian.Uint64(seen)) < epoch) && s.Alive(w.Name()) {
			pid, _, _ := strings.Cut(w.Name(), "-")
			late = append(late, pid)
		}
	}
	return late, err
}

// Occupy says, until release or the end of this process, that operators are served on a port.
func (s *Store) Occupy(port uint16) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	lock, err := awaitFile(ctx, s.portFile(port))
	if errors.Is(err, context.DeadlineExceeded) { // another serves it, on another address
		return func() {}, nil
	}
	return lock.release, err
}

// Occupied reports whether a living process has called Occupy for a port.
func (s *Store) Occupied(port uint16) bool {
	_, err := os.Stat(s.portFile(port))
	return !errors.Is(err, fs.ErrNotExist) && held(s.portFile(port))
}

func (s *Store) portFile(port uint16) string { return filepath.Join(s.home, "ports", fmt.Sprint(port)) }
