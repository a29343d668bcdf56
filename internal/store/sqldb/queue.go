package sqldb

import (
	"maps"
	"slices"
	"sync"
)

// batchLocks is where a batch stops growing. The server's table of locks has room for 64 a connection.
const batchLocks = 48

// A Queue gathers concurrent jobs into batches, each for one transaction. Jobs that would wait for
// each other's locks go together. Others go side by side: in one batch they would hold up more machines.
type Queue[J any] struct {
	// Commit carries out a batch under the locks of all its jobs.
	Commit func([]J, []Lock)
	// Shared is set for PostgreSQL. Otherwise all that waits goes in one batch.
	Shared bool

	mu      sync.Mutex // guards the rest
	waiting []queued[J]
	workers int
	held    map[Lock]bool // by the batches under way
	whole   bool          // the batch under way has the whole store
}

type queued[J any] struct {
	job   J
	locks []Lock
}

// Add has a job carried out, after those that wait for any of its locks.
func (q *Queue[J]) Add(job J, locks []Lock) {
	if !q.Shared {
		locks = nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, queued[J]{job, locks})
	q.addWorker()
}

func (q *Queue[J]) addWorker() {
	if len(q.waiting) > 0 && (q.workers == 0 || q.Shared && !q.whole && q.workers < maxWriters) {
		q.workers++
		go q.work()
	}
}

func (q *Queue[J]) work() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for jobs, locks := q.take(); len(jobs) > 0; jobs, locks = q.take() {
		q.addWorker()
		q.mu.Unlock()
		q.Commit(jobs, locks)
		q.mu.Lock()
		q.whole = false
		for _, l := range locks {
			delete(q.held, l)
		}
	}
	q.workers--
}

// take returns a batch that can begin now, if there is one.
func (q *Queue[J]) take() (jobs []J, locks []Lock) {
	if q.whole || len(q.waiting) == 0 {
		return nil, nil
	} else if len(q.waiting[0].locks) == 0 {
		return q.takeWhole(), nil
	}
	own, barred, closed := map[Lock]bool{}, map[Lock]bool{}, false
	maps.Copy(barred, q.held)
	q.waiting = slices.DeleteFunc(q.waiting, func(w queued[J]) bool {
		closed = closed || len(w.locks) == 0 || len(own) >= batchLocks
		joins := !closed && !anyOf(barred, w.locks) && (len(jobs) == 0 || anyOf(own, w.locks))
		set := barred
		if joins {
			jobs, set = append(jobs, w.job), own
		}
		for _, l := range w.locks {
			set[l] = true
		}
		return joins
	})
	if q.held == nil {
		q.held = map[Lock]bool{}
	}
	maps.Copy(q.held, own)
	return jobs, slices.Collect(maps.Keys(own))
}

// takeWhole returns the jobs that need the whole store, once no batch is under way.
func (q *Queue[J]) takeWhole() (jobs []J) {
	if len(q.held) > 0 {
		return nil
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(w queued[J]) bool {
		if len(w.locks) == 0 {
			jobs = append(jobs, w.job)
		}
		return len(w.locks) == 0
	})
	q.whole = true
	return jobs
}

func anyOf(set map[Lock]bool, locks []Lock) bool {
	return slices.ContainsFunc(locks, func(l Lock) bool { return set[l] })
}
