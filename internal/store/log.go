package store

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

const (
	// groupDelay is how long an appended event waits for company.
	groupDelay = 50 * time.Millisecond
	// groupSize is how many queued bytes make Append write them itself.
	groupSize = 256 << 10
	// backlog is how many bytes may wait for a database that cannot be reached.
	backlog = 16 << 20
)

// A Log appends to one run's log. It is safe for concurrent use, and other
// Logs, in this process or another, may append to the same run.
//
// Once a write fails, every later call fails, so that no event is stored
// after a gap. An event that is refused as invalid does not fail the Log. Nor
// does ErrUnreachable: the events are kept, and written once the database is back.
type Log struct {
	store *Store
	id    string

	conceal concealer // may be nil

	writing sync.Mutex   // held from taking a group until it is stored, which keeps groups in order
	unsure  *unsureGroup // guarded by writing

	mu    sync.Mutex // guards the rest; taken after writing
	queue group
	err   error
}

// A group is the events of one transaction.
type group struct {
	drafts []Draft
	size   int
	level  sqldb.Durability // durable if any event asked for it
	timer  *time.Timer      // writes the group if nobody else has
}

// An unsureGroup may have been stored already.
type unsureGroup struct {
	group
	commit *sqldb.UncertainError
}

// Log returns a writer for the log of run id, or for SiteLog. If there is no
// such run, its first write fails with ErrNotFound.
func (s *Store) Log(id string) *Log {
	return &Log{store: s, id: id}
}

// Append queues e, which is written within moments. If the queue is full,
// Append waits until it is written. Seq is ignored, and a zero Time means now.
func (l *Log) Append(e proof.Event) error {
	full, err := l.enqueue(e, sqldb.NoSync)
	if err != nil || !full {
		return err
	}
	if err = l.Flush(); errors.Is(err, sqldb.ErrUnreachable) {
		return l.Err()
	}
	return err
}

// Commit is like Append, but returns once e and all before it are durable.
func (l *Log) Commit(e proof.Event) error {
	if _, err := l.enqueue(e, sqldb.Durable); err != nil {
		return err
	}
	return l.Flush()
}

// Err returns the error that failed the Log, if any.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Flush writes the queued events, so that readers see them.
func (l *Log) Flush() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	g, err := l.take()
	if err != nil || len(g.drafts) == 0 {
		return l.settle(err)
	}
	err = l.store.db.Write(g.level, func(tx sqldb.Conn) error {
		_, err := extend(tx, l.id, nil, g.drafts...)
		return err
	}, LogLock(l.id))
	if doubt, ok := errors.AsType[*sqldb.UncertainError](err); ok {
		l.unsure = &unsureGroup{g, doubt}
	} else if errors.Is(err, sqldb.ErrUnreachable) {
		l.putBack(g)
	}
	return l.settle(err)
}

// Close writes the queued events, applies update to the run unless it is nil,
// signs a checkpoint and notes it in the site log, all in one durable
// transaction. update must not use the store. The Log can be appended to and
// closed again.
//
// If the Log has failed, Close still tries to seal what was stored, marks the
// run Incomplete, and returns the failure. It waits a while for a database that
// cannot be reached.
func (l *Log) Close(update func(*Run)) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := sqldb.RetryUnreachable(l.resolve); err != nil {
		return l.settle(err)
	}
	g, failure := l.take()
	key := l.store.key()
	err := sqldb.Persist(l.store.db, func(tx sqldb.Conn) error {
		h, err := extend(tx, l.id, key, g.drafts...)
		if err != nil || l.id == SiteLog {
			return err
		}
		if err := finishRun(tx, l.id, update, failure != nil); err != nil {
			return err
		}
		detail := map[string]any{"run": l.id, "checkpoint": h.checkpoint}
		return noteInSiteLog(tx, proof.Event{Time: time.Now(), Kind: proof.KindSeal, Detail: detail}, key)
	}, LogLock(l.id), LogLock(SiteLog))
	if failure != nil {
		return errors.Join(failure, err)
	} else if errors.Is(err, sqldb.ErrUnreachable) { // its events are lost, so nothing may follow them
		l.mu.Lock()
		l.err = fmt.Errorf("seal the log of %s: %w", l.id, err)
		l.mu.Unlock()
	}
	return l.settle(err)
}

func finishRun(tx sqldb.Conn, id string, update func(*Run), incomplete bool) error {
	if update == nil && !incomplete {
		return nil
	}
	return updateRun(tx, id, func(r *Run) error {
		if update != nil {
			update(r)
		}
		r.Incomplete = r.Incomplete || incomplete
		return nil
	})
}

// Draft encodes e as this Log would store it, for Tx.Add.
func (l *Log) Draft(e proof.Event) (Draft, error) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if l.conceal != nil {
		e = l.conceal.event(e)
	}
	return newDraft(e)
}

func (l *Log) enqueue(e proof.Event, level sqldb.Durability) (full bool, err error) {
	d, err := l.Draft(e)
	if err != nil {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return false, l.err
	}
	if len(l.queue.drafts) == 0 {
		if !l.track() {
			return false, sqldb.ErrClosed
		}
		// A failure in the background is sticky, so the next call reports it.
		l.queue = group{level: sqldb.NoSync, timer: time.AfterFunc(groupDelay, func() { _ = l.Flush() })}
	}
	l.queue.drafts = append(l.queue.drafts, d)
	l.queue.size += d.size()
	l.queue.level = min(l.queue.level, level)
	return l.queue.size >= groupSize, nil
}

// take empties the queue. If the Log has failed it returns only the failure.
func (l *Log) take() (group, error) {
	if err := l.resolve(); err != nil {
		return group{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.queue
	l.queue = group{}
	if g.timer != nil {
		g.timer.Stop()
	}
	if l.err != nil {
		return group{}, l.err
	}
	return g, nil
}

// resolve learns whether the unsure group was stored, and queues it again if not.
func (l *Log) resolve() error {
	if l.unsure == nil {
		return nil
	}
	landed, err := l.unsure.commit.Landed()
	if err != nil {
		return err
	} else if !landed {
		l.putBack(l.unsure.group)
	}
	l.unsure = nil
	return nil
}

func (l *Log) putBack(g group) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue.drafts) > 0 {
		g.level = min(g.level, l.queue.level)
	}
	l.queue = group{append(g.drafts, l.queue.drafts...), g.size + l.queue.size, g.level, l.queue.timer}
}

// settle notes how a write went, and returns the Log's failure if it has one.
func (l *Log) settle(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(err, sqldb.ErrUnreachable) && l.err == nil && l.queue.size < backlog {
		if l.queue.timer != nil {
			l.queue.timer.Stop()
		}
		l.queue.timer = time.AfterFunc(sqldb.RetryDelay, func() { _ = l.Flush() })
		return err
	} else if err != nil && l.err == nil {
		l.err = fmt.Errorf("write the log of %s: %w", l.id, err)
	}
	if len(l.queue.drafts) == 0 {
		l.untrack()
	}
	return l.err
}

// track has Close wait for l. It reports false if that is too late.
func (l *Log) track() bool {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.queued[l] = struct{}{}
	}
	return !s.closed
}

func (l *Log) untrack() {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queued, l)
}
