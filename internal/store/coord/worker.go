package coord

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// A Worker shows that a process that may act is alive, and which of the
// operators' acts it has obeyed.
type Worker struct {
	ID    string
	lock  fileLock
	lease *sqldb.Lease // nil unless the store is shared
}

func (p *Peers) workerFile(id string) string { return filepath.Join(p.home, "workers", id) }

// Register makes this process a worker until Leave, or until it ends.
func (p *Peers) Register() (*Worker, error) {
	id := fmt.Sprintf("%d-%s", os.Getpid(), strings.ToLower(rand.Text()[:12]))
	lock, err := awaitFile(context.Background(), p.workerFile(id))
	if err != nil {
		return nil, fmt.Errorf("register this process: %w", err)
	}
	w := &Worker{ID: id, lock: lock}
	if p.shared == nil {
		err = p.CheckUnmoved()
	} else if err = p.markMoved(); err == nil {
		w.lease, err = p.shared.TakeLease(id, p.host)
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
		return w.lease.Acknowledge(epoch)
	}
	_, err := w.lock.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(epoch)), 0)
	return err
}

// Leave ends the worker.
func (w *Worker) Leave() {
	if w.lease != nil {
		w.lease.Release()
	}
	w.lock.release()
}

// Lapsed reports whether other machines are about to take the worker for dead, or do.
// No pause waits for it then, so it must stop whatever a pause would.
func (w *Worker) Lapsed() bool { return w.lease != nil && w.lease.Lapsed() }

// Alive reports whether a worker may still act. If it cannot tell, it may.
func (p *Peers) Alive(id string) bool {
	if p.shared != nil && id != "" {
		alive, err := p.stillLeased(id)
		return alive || err != nil
	}
	return id != "" && isLocked(p.workerFile(id))
}

func isLocked(path string) bool {
	lock, err := lockFile(path)
	if lock.File != nil {
		lock.release()
	}
	return err != nil || lock.File == nil
}

// AwaitEpoch waits until every living worker has acknowledged an epoch.
// It names the processes that had not when ctx ended.
func (p *Peers) AwaitEpoch(ctx context.Context, epoch int64) (late []string, err error) {
	for round := 0; ; round++ {
		if round%100 == 0 { // again, for a worker that registered meanwhile
			if err := p.NotifyChange(); err != nil {
				return nil, err
			}
		}
		if late, err = p.Behind(epoch); err != nil || len(late) == 0 || ctx.Err() != nil {
			return late, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// Behind names the living workers that have not acknowledged an epoch.
func (p *Peers) Behind(epoch int64) (late []string, err error) {
	if p.shared != nil {
		return p.leasedBehind(epoch)
	}
	workers, err := os.ReadDir(p.workerFile(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, w := range workers {
		seen, _ := os.ReadFile(p.workerFile(w.Name()))
		if (len(seen) != 8 || int64(binary.BigEndian.Uint64(seen)) < epoch) && p.Alive(w.Name()) {
			pid, _, _ := strings.Cut(w.Name(), "-")
			late = append(late, pid)
		}
	}
	return late, err
}

// Occupy says, until release or the end of this process, that operators are served on a port.
func (p *Peers) Occupy(port uint16) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	lock, err := awaitFile(ctx, p.portFile(port))
	if errors.Is(err, context.DeadlineExceeded) { // another serves it, on another address
		return func() {}, nil
	}
	return lock.release, err
}

// Occupied reports whether a living process has called Occupy for a port.
func (p *Peers) Occupied(port uint16) bool {
	_, err := os.Stat(p.portFile(port))
	return !errors.Is(err, fs.ErrNotExist) && isLocked(p.portFile(port))
}

func (p *Peers) portFile(port uint16) string { return filepath.Join(p.home, "ports", fmt.Sprint(port)) }

// stillLeased need not wait for the lease of a worker of this state folder, whose lock tells sooner.
func (p *Peers) stillLeased(id string) (alive bool, err error) {
	err = p.shared.Read(func(q sqldb.Conn) (err error) {
		var host string
		alive, err = q.Get(`SELECT host FROM workers WHERE id = $1 AND `+sqldb.LivingWorkers, []any{id}, &host)
		if alive && host == p.host && !isLocked(p.workerFile(id)) {
			alive, err = false, q.Exec(`DELETE FROM workers WHERE id = $1`, id)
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
func (p *Peers) Members() (all []Member, err error) {
	if p.shared == nil {
		return nil, nil
	}
	err = p.shared.Read(func(q sqldb.Conn) error {
		return q.Each(func(rows *sql.Rows) (bool, error) {
			var m Member
			var id string
			err := rows.Scan(&id, &m.Host, &m.epoch)
			m.PID, _, _ = strings.Cut(id, "-")
			if err == nil && (m.Host != p.host || isLocked(p.workerFile(id))) {
				all = append(all, m)
			}
			return true, err
		}, `SELECT id, host, epoch FROM workers WHERE `+sqldb.LivingWorkers+` ORDER BY host, id`)
	})
	return all, err
}

func (p *Peers) leasedBehind(epoch int64) (late []string, err error) {
	all, err := p.Members()
	for _, m := range all {
		if m.epoch < epoch {
			late = append(late, m.PID+" on "+m.Host)
		}
	}
	return late, err
}
