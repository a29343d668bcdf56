package store

import (
	"errors"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// A Tx is a transaction that no other writer, in any process, comes between, in the parts that it has locked.
type Tx struct {
	q     sqldb.Conn
	store *Store
	wrote bool // the running job has changed something

	// What many jobs of one batch touch is read and written once.
	heads     map[string]*head
	accounts  map[string]*account
	authority map[string]AuthorityState
}

// A job is a transaction that may share its commit with others.
type job struct {
	f     func(*Tx) error
	level sqldb.Durability
	err   error
	done  chan struct{}
}

// Atomically durably makes all of f's changes, or none if f returns an error.
// f may be called more than once, must be quick, and must not use the Store.
// With no locks it has the whole store to itself, and with some it holds up only those who need them.
func (s *Store) Atomically(f func(*Tx) error, locks ...Lock) error {
	return submit(s, sqldb.Durable, f, locks)
}

// UpdateNoSync is Atomically for changes that need not survive a power cut.
func (s *Store) UpdateNoSync(f func(*Tx) error, locks ...Lock) error {
	return submit(s, sqldb.NoSync, f, locks)
}

// View calls f to read. Each statement sees one moment.
func (s *Store) View(f func(*Tx) error) error {
	return s.db.Read(func(q sqldb.Conn) error { return f(&Tx{q: q, store: s}) })
}

// view is View for one value.
func view[T any](s *Store, f func(*Tx) (T, error)) (value T, err error) {
	err = s.View(func(tx *Tx) (err error) {
		value, err = f(tx)
		return err
	})
	return value, err
}

func submit(s *Store, level sqldb.Durability, f func(*Tx) error, locks []Lock) error {
	j := &job{f: f, level: level, done: make(chan struct{})}
	s.jobs.Add(j, locks)
	<-j.done
	return j.err
}

func newQueue(s *Store) *sqldb.Queue[*job] {
	return &sqldb.Queue[*job]{Shared: s.shared != nil, Commit: func(jobs []*job, locks []Lock) {
		for len(jobs) > 0 {
			jobs = commit(s, jobs, locks)
		}
	}}
}

// commit runs jobs in one transaction. One that fails after writing takes the
// transaction with it, and the others are returned to be run again.
func commit(s *Store, jobs []*job, locks []Lock) (again []*job) {
	level, spoiler := sqldb.NoSync, -1
	for _, j := range jobs {
		level = min(level, j.level)
	}
	err := s.db.Write(level, func(q sqldb.Conn) error {
		spoiler = -1
		tx := &Tx{q: q, store: s, heads: map[string]*head{}, accounts: map[string]*account{}, authority: map[string]AuthorityState{}}
		for i, j := range jobs {
			tx.wrote = false
			if j.err = j.f(tx); j.err != nil && (tx.wrote || sqldb.IsDatabaseError(j.err)) {
				spoiler = i
				return j.err
			}
		}
		return tx.flush()
	}, locks...)
	if spoiler >= 0 {
		jobs[spoiler].err = err // the same, unless the database was lost
		close(jobs[spoiler].done)
		return slices.Delete(jobs, spoiler, spoiler+1)
	}
	for _, j := range jobs {
		if err != nil {
			j.err = err
		}
		close(j.done)
	}
	return nil
}

func (tx *Tx) flush() error {
	for _, h := range tx.heads {
		if err := h.save(tx.q); err != nil {
			return err
		}
	}
	for _, a := range tx.accounts {
		if err := a.save(tx.q); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) head(id string) (h *head, err error) {
	if tx.heads == nil {
		return nil, errors.New("a view cannot write")
	}
	h = tx.heads[id]
	if h == nil {
		if h, err = readHead(tx.q, id); err == nil {
			tx.heads[id] = h
		}
	}
	return h, err
}

// Add appends an encoded event to a log.
func (tx *Tx) Add(log string, d Draft) error {
	h, err := tx.head(log)
	if err != nil {
		return err
	}
	return h.append(tx.writingPart(), d)
}

// Append appends an event to a log. A zero Time means now.
func (tx *Tx) Append(log string, e proof.Event) error {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	d, err := newDraft(e)
	if err != nil {
		return err
	}
	return tx.Add(log, d)
}

// Note puts an operator's act in the site log, and seals that.
func (tx *Tx) Note(e proof.Event) error {
	if err := tx.Append(SiteLog, e); err != nil {
		return err
	}
	return tx.heads[SiteLog].seal(tx.store.key())
}

// Seal signs a checkpoint of a run's log, and notes it in the site log.
func (tx *Tx) Seal(id string) error {
	h, err := tx.head(id)
	if err != nil {
		return err
	}
	tx.wrote = true
	if err := h.seal(tx.store.key()); err != nil {
		return err
	}
	return tx.Note(proof.Event{Kind: proof.KindSeal, Detail: map[string]any{"run": id, "checkpoint": h.checkpoint}})
}

// Reseal seals the log of a run that has ended, if this transaction has added to it.
func (tx *Tx) Reseal(id string) error {
	if h := tx.heads[id]; h == nil || h.tree.Size() == h.stored {
		return nil
	}
	r, err := tx.Run(id)
	if err != nil || r.State.Open() {
		return err
	}
	return tx.Seal(id)
}

// Run returns the run with exactly this id.
func (tx *Tx) Run(id string) (Run, error) { return readRun(tx.q, id) }

// UpdateRun changes a run.
func (tx *Tx) UpdateRun(id string, update func(*Run)) error {
	clear(tx.authority)
	return updateRun(tx.writingPart(), id, func(r *Run) error {
		update(r)
		return nil
	})
}

// CreateRun stores r, which must be complete, and starts its log.
func (tx *Tx) CreateRun(r Run) error {
	for _, log := range [...]string{SiteLog, r.Parent} { // insertRun reads them afresh
		if h := tx.heads[log]; h != nil {
			if err := h.save(tx.writing()); err != nil {
				return err
			}
			delete(tx.heads, log)
		}
	}
	r.Host = tx.store.host
	return insertRun(tx.writing(), r)
}

// OpenRuns returns the runs that have not ended: of one tenant, or of all if tenant is empty.
func (tx *Tx) OpenRuns(tenant string) ([]Run, error) {
	return selectRuns(tx.q, 0, "state IN ('running', 'granted') AND $1 IN ('', tenant)", tenant)
}

// Lapsed returns the granted runs whose lease had ended at now, or whose parent is over.
func (tx *Tx) Lapsed(now time.Time) ([]Run, error) {
	return selectRuns(tx.q, 0, `id IN (SELECT id FROM runs WHERE state = 'granted' AND expires <= $1
		UNION SELECT c.id FROM runs c`+tx.q.IndexedBy("runs_by_parent")+`JOIN runs p ON p.id = c.parent
		WHERE c.parent <> '' AND c.state = 'granted' AND p.state NOT IN ('running', 'granted'))`, now.UnixNano())
}

// ErrLockLost reports that another worker took a resource's lock while this one was out of touch.
var ErrLockLost = errors.New("another machine took its turn to write")

// CheckLock fails unless a lock that this process took with Peers.Lock is still its own.
// Nobody can take it before the transaction ends, so whoever does sees what that stored.
func (tx *Tx) CheckLock(key string) error {
	if tx.store.shared == nil {
		return nil
	}
	own, err := tx.store.shared.HoldsLock(tx.q, coord.LockName(key))
	if err == nil && !own {
		return ErrLockLost
	}
	return err
}
