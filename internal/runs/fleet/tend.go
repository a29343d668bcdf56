package fleet

import (
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	tendEvery = time.Second
	dueAtOnce = 256
)

// tend does what no request asks for, until the sandboxes are closed. Each job has a goroutine, so that a slow bucket delays no quota.
func (all *Sandboxes) tend() {
	every := func(d time.Duration, job func()) {
		all.tending.Go(func() {
			for wait.For(all.life, d) {
				job()
			}
		})
	}
	every(tendEvery, all.reviewDue)
	every(tendEvery, all.measure)
	signal := all.state.Store.Peers.ChangeToken()
	every(tendEvery/10, func() {
		if now := all.state.Store.Peers.ChangeToken(); now != signal && all.stopRevoked() == nil {
			signal = now
		}
	})
	if all.Bucket != nil {
		every(min(tendEvery, all.CheckpointEvery/4), all.takeCheckpoints)
	}
	reportError(all.state, "disks", changes.CollectDisks(all.state))
}

// reviewDue looks at the sandboxes whose time has come, unless another gateway has them. What fails stays due.
func (all *Sandboxes) reviewDue() {
	due, _ := all.entries(store.SandboxFilter{DueBy: time.Now(), Most: dueAtOnce})
	for _, e := range due {
		if all.life.Err() != nil {
			return
		} else if e.State == store.SandboxClosed {
			all.putOff(&e)
			reportError(all.state, e.ID, all.removeArchive(&e))
			continue
		} else if e.OnDisk && !all.hasDisk(&e) && !e.leaseIsOver() && e.Due.UnixNano() != 0 { // to claim it would give its disk up, and nobody has asked for it
			if !all.isAlive(e.Worker) && all.onHost(e.Host) == nil {
				all.putOff(&e)
			}
			continue
		}
		b, err := all.acquire(e.ID, func(*entry) bool { return true })
		if err != nil {
			continue
		}
		err = b.review()
		if _, refused := errors.AsType[*gate.Refusal](err); !refused {
			reportError(all.state, e.ID, err)
		}
		b.writing.Lock()
		all.putOff(b.entry())
		b.writing.Unlock()
		b.leave()
	}
}

// putOff stores a row again as it is, to be due when its lease ends, but not at once.
func (all *Sandboxes) putOff(e *entry) {
	row := e.row()
	if e.leaseIsOver() {
		row.Due = time.Now().Add(time.Minute)
	}
	_ = all.write(noSync, e.Tenant, func(tx *store.Tx) error { return tx.SaveSandbox(row, row.Claim) }) // it may have been closed
}

// stopRevoked ends the processes that a revoked grant may have started under another grant of its actor. The gate ends those under the grant itself.
func (all *Sandboxes) stopRevoked() error {
	revoked := map[string]bool{}
	for _, b := range all.local() {
		w := b.running()
		if w == nil {
			continue
		}
		for _, grant := range w.otherGrants() {
			if _, known := revoked[grant]; !known {
				r, err := all.state.Store.Run(grant)
				if err != nil && !errors.Is(err, store.ErrNotFound) {
					return err
				}
				revoked[grant] = !r.Revoked.IsZero()
			}
			if revoked[grant] {
				w.kill("a grant that had used it was revoked")
			}
		}
	}
	return nil
}
