package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// Lease is how long a worker of a shared store counts as alive after its last word, by the database's clock.
	Lease = 10 * time.Second
	// fenceAfter is how long the worker itself relies on that. The rest is its time to stop.
	fenceAfter = Lease - 2*time.Second
	renewEvery = time.Second
	// maxSkew bounds how far a worker's clock, by which approvals and grants expire, is from the database's.
	maxSkew = 2 * time.Second
)

// leased selects the living rows of workers. None could renew while the server was down, so each starts afresh with it.
var leased = fmt.Sprintf("greatest(renewed, pg_postmaster_start_time()) > clock_timestamp() - interval '%d seconds'", Lease/time.Second)

var errLapsed = errors.New("this process could not renew its lease")

// A lease is a worker's row in a shared store. Unlike a lock, it outlasts its connection.
type lease struct {
	db       *postgres
	id, host string
	lapse    *time.Timer
	end      context.CancelFunc
	ended    chan struct{}

	mu      sync.Mutex // guards the rest
	fault   error      // of the latest renewal
	tickets int64
	held    map[int64]bool // the tickets of its turns
	untidy  time.Time      // until then, the table may show it a turn that it has given back
}

func (db *postgres) enlist(id, host string) (*lease, error) {
	ctx, end := context.WithCancel(context.Background())
	l := &lease{db: db, id: id, host: host, end: end, ended: make(chan struct{}), held: map[int64]bool{}}
	l.lapse = time.AfterFunc(fenceAfter, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		db.fence(errors.Join(errLapsed, l.fault))
	})
	err := db.read(func(q session) error {
		return q.exec(`DELETE FROM receipts WHERE made < now() - interval '30 days'; DELETE FROM workers WHERE renewed < now() - interval '1 day';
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

func (l *lease) keep(ctx context.Context) {
	defer close(l.ended)
	for wait := renewEvery; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		err := l.renew(ctx)
		wait = renewEvery
		if err != nil {
			wait = retryDelay
		} else {
			l.clearTurns()
		}
		l.mu.Lock()
		l.fault = err
		l.mu.Unlock()
	}
}

func (l *lease) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fenceAfter/2)
	defer cancel()
	sent := time.Now()
	var unfit error
	err := l.db.use(ctx, l.db.beat, func(q session) error {
		var version uint32
		var theirs time.Time
		before := l.db.now()
		if err := q.row(`SELECT version, clock_timestamp() FROM site`).Scan(&version, &theirs); err != nil {
			return err
		}
		unfit = cmp.Or(checkVersion(version), checkClock(before, theirs, l.db.now()))
		if unfit != nil {
			return unfit
		}
		return q.exec(`INSERT INTO workers VALUES ($1, $2, -1, clock_timestamp()) ON CONFLICT (id) DO UPDATE SET renewed = excluded.renewed`, l.id, l.host)
	})
	if unfit != nil && l.db.worker() == l {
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

func (db *postgres) worker() *lease {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.lease
}

func (l *lease) acknowledge(epoch int64) error {
	return l.db.read(func(q session) error {
		return q.exec(`UPDATE workers SET epoch = $2 WHERE id = $1 AND epoch <> $2`, l.id, epoch)
	})
}

func (l *lease) leave() {
	l.end()
	<-l.ended
	l.lapse.Stop()
	_ = l.db.read(func(q session) error { return q.exec(`DELETE FROM workers WHERE id = $1`, l.id) }) // or it lapses
}

// stillLeased need not wait for the lease of a worker of this state folder, whose lock tells sooner.
func (s *Store) stillLeased(id string) (alive bool, err error) {
	err = s.db.read(func(q session) (err error) {
		var host string
		alive, err = q.get(`SELECT host FROM workers WHERE id = $1 AND `+leased, []any{id}, &host)
		if alive && host == s.host && !held(s.workerFile(id)) {
			alive, err = false, q.exec(`DELETE FROM workers WHERE id = $1`, id)
		}
		return err
	})
	return alive, err
}

// A Member is a living worker of a shared store.
type Member struct {
	Host string `json:"host"`
	PID  string `json:"pid"`

	epoch int64
}

// Members lists the living workers of a shared store.
func (s *Store) Members() (all []Member, err error) {
	if s.shared == nil {
		return nil, nil
	}
	err = s.db.read(func(q session) error {
		return q.each(func(rows *sql.Rows) (bool, error) {
			var m Member
			var id string
			err := rows.Scan(&id, &m.Host, &m.epoch)
			m.PID, _, _ = strings.Cut(id, "-")
			if err == nil && (m.Host != s.host || held(s.workerFile(id))) {
				all = append(all, m)
			}
			return true, err
		}, `SELECT id, host, epoch FROM workers WHERE `+leased+` ORDER BY host, id`)
	})
	return all, err
}

func (s *Store) leasedBehind(epoch int64) (late []string, err error) {
	all, err := s.Members()
	for _, m := range all {
		if m.epoch < epoch {
			late = append(late, m.PID+" on "+m.Host)
		}
	}
	return late, err
}
