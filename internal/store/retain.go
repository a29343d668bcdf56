package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// MinRetention is the window of a per_day budget, and the longest lease.
const MinRetention = 24 * time.Hour

// Pruned counts what Prune removed.
type Pruned struct {
	Runs    int `json:"runs"`
	Uploads int `json:"uploads"`
}

// Prune removes the runs whose last event is older than age, with all that only they refer to, and the
// uploads of that age. A run stays while it has a stage, an action that is open or unknown, or a child
// that stays. The site log stays whole, and names what went. If it is cut short, the next call goes on.
func (s *Store) Prune(ctx context.Context, age time.Duration, by string) (done Pruned, err error) {
	if age < MinRetention {
		return done, errors.New("the retention must be at least a day")
	}
	p, cutoff := pruner{s}, time.Now().Add(-age)
	sizes, err := p.expiredRuns(ctx, cutoff)
	if err != nil {
		return done, fmt.Errorf("find old runs: %w", err)
	}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(sizes)), 100) {
		var gone []string
		err := s.Atomically(func(tx *Tx) (err error) {
			if gone, err = tx.dropRuns(ids, sizes); err != nil || len(gone) == 0 {
				return err
			}
			return tx.Note(proof.Event{Kind: proof.KindPrune, Actor: by, Detail: map[string]any{"runs": gone, "before": cutoff.UTC()}})
		})
		if err = errors.Join(err, ctx.Err()); err != nil {
			return done, fmt.Errorf("remove old runs: %w", err)
		}
		done.Runs += len(gone)
	}
	if done.Uploads, err = p.pruneUploads(ctx, cutoff, by); err == nil {
		err = p.sweepRemains(ctx, cutoff)
	}
	return done, err
}

// A pruner carries out the steps of Prune.
type pruner struct{ *Store }

// expiredRuns returns the runs that may go, with the sizes of their logs.
func (s pruner) expiredRuns(ctx context.Context, cutoff time.Time) (map[string]int64, error) {
	parents, sizes := map[string]string{}, map[string]int64{}
	var after string
	err := s.walk(ctx, `SELECT `+runColumns+` FROM runs WHERE id > $1 ORDER BY id`, []any{&after}, func(rows *sql.Rows) error {
		r, err := decodeRun(rows.Scan)
		after = r.ID
		if r.Parent != "" {
			parents[r.ID] = r.Parent
		}
		if !r.State.Open() && r.State != Staged && (r.Stage == "" || r.State == Continued) && r.Started.Before(cutoff) && r.Ended.Before(cutoff) {
			sizes[r.ID] = 0
		}
		return err
	})
	if err != nil || len(sizes) == 0 {
		return nil, err
	}
	after = ""
	err = s.walk(ctx, `SELECT id, run, status, open FROM actions WHERE id > $1 ORDER BY id`, []any{&after}, func(rows *sql.Rows) error {
		var run, status string
		var open int
		err := rows.Scan(&after, &run, &status, &open)
		if open == 1 || Status(status) == Unknown {
			delete(sizes, run)
		}
		return err
	})
	for id := range sizes {
		var last proof.Event
		if err = errors.Join(err, ctx.Err()); err == nil {
			last, err = s.lastEvent(id)
		}
		sizes[id] = last.Seq
		if !last.Time.Before(cutoff) {
			delete(sizes, id)
		}
	}
	for child := range parents {
		if _, goes := sizes[child]; !goes {
			for id := parents[child]; id != ""; id = parents[id] {
				delete(sizes, id)
			}
		}
	}
	return sizes, err
}

func (s pruner) lastEvent(log string) (e proof.Event, err error) {
	var raw []byte
	err = s.View(func(tx *Tx) error {
		_, err := tx.q.Get(`SELECT body FROM events WHERE log = $1 ORDER BY seq DESC LIMIT 1`, []any{log}, &raw)
		return err
	})
	if err == nil {
		err = e.UnmarshalJSON(raw)
	}
	return e, err
}

// dropRuns leaves a run whose log has grown meanwhile. A log without its run marks what is left to sweep.
func (tx *Tx) dropRuns(ids []string, sizes map[string]int64) (gone []string, err error) {
	for _, id := range ids {
		n, err := tx.writing().Change(`DELETE FROM runs WHERE id = $1 AND EXISTS (SELECT 1 FROM logs WHERE logs.id = $1 AND size = $2)`, id, sizes[id])
		if err != nil {
			return nil, err
		} else if n > 0 {
			gone = append(gone, id)
		}
	}
	return gone, nil
}

func (s pruner) pruneUploads(ctx context.Context, cutoff time.Time, by string) (n int, err error) {
	for ctx.Err() == nil {
		old, err := s.Uploads(UploadFilter{Before: UploadID(cutoff, ""), Limit: 100})
		if err != nil || len(old) == 0 {
			return n, err
		}
		err = s.Atomically(func(tx *Tx) error {
			var ids []string
			for _, u := range old {
				push, _, err := Pushed.Get(tx, u.Subject)
				if err == nil && push.Upload == u.ID && u.Run == "" { // a run's checkpoint stays, or its host could push it rewritten
					err = Pushed.Delete(tx, u.Subject)
				}
				if err = errors.Join(err, Uploads.Delete(tx, u.ID), tx.dropAttachment(u.Archive, cutoff)); err != nil {
					return err
				}
				ids = append(ids, u.ID)
			}
			return tx.Note(proof.Event{Kind: proof.KindPrune, Actor: by, Detail: map[string]any{"uploads": ids, "before": cutoff.UTC()}})
		})
		if err != nil {
			return n, fmt.Errorf("remove old uploads: %w", err)
		}
		n += len(old)
	}
	return n, ctx.Err()
}

// dropAttachment spares one that was attached again, as the event which names it may be on its way.
func (tx *Tx) dropAttachment(digest string, cutoff time.Time) error {
	q := tx.writing()
	if err := q.Exec(`DELETE FROM attached WHERE digest = $1 AND at < $2`, digest, cutoff.UnixNano()); err != nil {
		return err
	}
	return q.Exec(`DELETE FROM attachments WHERE digest = $1 AND NOT EXISTS (SELECT 1 FROM attached WHERE attached.digest = $1)`, digest)
}
