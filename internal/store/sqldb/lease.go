package sqldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
)

const (
	// LeaseTime is how long a worker of a shared store counts as alive after its last word, by the database's clock.
	LeaseTime = 10 * time.Second
	// fenceAfter is how long the worker itself relies on that. The rest is its time to stop.
	fenceAfter = LeaseTime - 2*time.Second
	renewEvery = time.Second
	// maxSkew bounds how far a worker's clock, by which approvals and grants expire, is from the database's.
	maxSkew = 2 * time.Second
)

// LivingWorkers selects the living rows of workers. None could renew while the server was down, so each starts afresh with it.
var LivingWorkers = fmt.Sprintf("greatest(renewed, pg_postmaster_start_time()) > clock_timestamp() - interval '%d seconds'", LeaseTime/time.Second)

var errLapsed = errors.New("this process could not renew its lease")

// A Lease is a worker's row in a shared store. Unlike a lock, it outlasts its connection.
type Lease struct {
	db       *Postgres
	id, host string
	lapse    *time.Timer
	end      context.CancelFunc
	ended    chan struct{}

	mu      sync.Mutex // guards the rest
	fault   error      // of the latest renewal
	tickets int64
	held    map[int64]bool // the tickets of its locks
	untidy  time.Time      // until then, the table may show it a lock that it has released
}

// TakeLease registers this process as a worker, and renews that until Release.
func (db *Postgres) TakeLease(id, host string) (*Lease, error) {
	ctx, end := context.WithCancel(context.Background())
	l := &Lease{db: db, id: id, host: host, end: end, ended: make(chan struct{}), held: map[int64]bool{}}
	l.lapse = time.AfterFunc(fenceAfter, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		db.fence(errors.Join(errLapsed, l.fault))
	})
	err := db.Read(func(q Conn) error {
		return q.Exec(`DELETE FROM receipts WHERE made < now() - interval '30 days'; DELETE FROM workers WHERE renewed < now() - interval '1 day';
			DELETE FROM turns WHERE worker NOT IN (SELECT id FROM workers)`)
	})
	if err == nil {
		err = l.renew(ctx)
	}
	if err != nil {
		l.lapse.Stop()
		end()
		return nil, err
	}
	db.mu.Lock()
	db.lease = l
	db.mu.Unlock()
	go l.keep(ctx)
	return l, nil
}

func (l *Lease) keep(ctx context.Context) {
	defer close(l.ended)
	for rest := renewEvery; wait.For(ctx, rest); {
		err := l.renew(ctx)
		rest = renewEvery
		if err != nil {
			rest = RetryDelay
		} else {
			l.clearLocks()
		}
		l.mu.Lock()
		l.fault = err
		l.mu.Unlock()
	}
}

func (l *Lease) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fenceAfter/2)
	defer cancel()
	sent := time.Now()
	var unfit error
	err := l.db.use(ctx, l.db.beat, func(q Conn) error {
		var version uint32
		var theirs time.Time
		before := l.db.Now()
		if err := q.Row(`SELECT version, clock_timestamp() FROM site`).Scan(&version, &theirs); err != nil {
			return err
		}
		unfit = cmp.Or(checkVersion(version), checkClock(before, theirs, l.db.Now()))
		if unfit != nil {
			return unfit
		}
		return q.Exec(`INSERT INTO workers VALUES ($1, $2, -1, clock_timestamp()) ON CONFLICT (id) DO UPDATE SET renewed = excluded.renewed`, l.id, l.host)
	})
	if unfit != nil && l.db.currentLease() == l {
		l.db.fence(unfit)
	} else if err == nil {
		l.lapse.Reset(fenceAfter - time.Since(sent))
		l.db.unfence()
	}
	return err
}

func checkClock(before, theirs, after time.Time) error {
	if skew := max(before.Sub(theirs), theirs.Sub(after)); skew > maxSkew {
		return fmt.Errorf("this machine's clock is %s from the database's; set both by NTP", skew.Round(time.Second))
	}
	return nil
}

func (db *Postgres) currentLease() *Lease {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.lease
}

// Acknowledge records the epoch up to which the worker has obeyed.
func (l *Lease) Acknowledge(epoch int64) error {
	return l.db.Read(func(q Conn) error {
		return q.Exec(`UPDATE workers SET epoch = $2 WHERE id = $1 AND epoch <> $2`, l.id, epoch)
	})
}

// Release ends the lease.
func (l *Lease) Release() {
	l.end()
	<-l.ended
	l.lapse.Stop()
	_ = l.db.Read(func(q Conn) error { return q.Exec(`DELETE FROM workers WHERE id = $1`, l.id) }) // or it lapses
}

// Lapsed reports whether the lease could not be renewed in time.
func (l *Lease) Lapsed() bool { return l.db.fenced() != nil }
