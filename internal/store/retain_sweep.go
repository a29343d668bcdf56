package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// stretch is how many rows are read or deleted under one lock.
const stretch = 1000

// walk reads a whole table, a stretch at a time. keys point to the query's
// arguments, which visit must advance. visit must not use the store.
func (s pruner) walk(ctx context.Context, query string, keys []any, visit func(*sql.Rows) error) (err error) {
	for read := stretch; read == stretch && err == nil; {
		args := make([]any, len(keys))
		for i, key := range keys {
			args[i] = reflect.ValueOf(key).Elem().Interface()
		}
		read = 0
		err = errors.Join(ctx.Err(), s.View(func(tx *Tx) error {
			return tx.q.Each(func(rows *sql.Rows) (bool, error) {
				read++
				return true, visit(rows)
			}, fmt.Sprintf("%s LIMIT %d", query, stretch), args...)
		}))
	}
	return err
}

// remains is what belongs to runs that were removed.
type remains struct {
	logs            map[string]int64 // with their sizes
	actions, tokens []string
	feed            []int64
	needed          map[string]bool // for each attachment that something names: whether that stays
	attachments     map[string]bool
}

// sweepRemains deletes the logs' heads last, as they are how it finds the rest.
func (s pruner) sweepRemains(ctx context.Context, cutoff time.Time) error {
	r := remains{logs: map[string]int64{}, needed: map[string]bool{}, attachments: map[string]bool{}}
	var id string
	err := s.walk(ctx, `SELECT logs.id, size, runs.id IS NULL FROM logs LEFT JOIN runs ON runs.id = logs.id WHERE logs.id > $1 ORDER BY logs.id`, []any{&id},
		func(rows *sql.Rows) error {
			var size int64
			var orphan bool
			err := rows.Scan(&id, &size, &orphan)
			if orphan && id != SiteLog {
				r.logs[id] = size
			}
			return err
		})
	if err != nil || len(r.logs) == 0 {
		return err
	} else if err := r.survey(ctx, s); err != nil {
		return fmt.Errorf("find what old runs have left: %w", err)
	}
	maps.DeleteFunc(r.needed, func(_ string, stays bool) bool { return stays })
	err = eachInStretches(ctx, s, slices.Collect(maps.Keys(r.needed)), func(tx *Tx, digest string) error { return tx.dropAttachment(digest, cutoff) })
	if err == nil {
		err = eachInStretches(ctx, s, r.tokens, Tokens.Delete)
	}
	if err == nil {
		err = eachInStretches(ctx, s, r.actions, deleting[string](`DELETE FROM actions WHERE id = $1`))
	}
	if err == nil {
		err = s.UpdateNoSync((*Tx).dropLatestOfRemovedRuns)
	}
	if err == nil {
		err = eachInStretches(ctx, s, r.feed, deleting[int64](`DELETE FROM feed WHERE id = $1`))
	}
	for id, size := range r.logs {
		for upTo := int64(stretch); err == nil; upTo += stretch {
			err = errors.Join(ctx.Err(), s.UpdateNoSync(func(tx *Tx) error { return tx.dropEvents(id, upTo, upTo >= size) }))
			if upTo >= size {
				break
			}
		}
	}
	if err != nil {
		return fmt.Errorf("remove what old runs have left: %w", err)
	}
	return nil
}

func (tx *Tx) dropEvents(log string, upTo int64, last bool) error {
	q := tx.writing()
	if err := q.Exec(`DELETE FROM events WHERE log = $1 AND seq <= $2`, log, upTo); err != nil || !last {
		return err
	}
	return errors.Join(q.Exec(`DELETE FROM spending WHERE account > $1 AND account < $2`, "run "+log+" ", "run "+log+"!"),
		q.Exec(`DELETE FROM logs WHERE id = $1`, log))
}

func deleting[K any](query string) func(*Tx, K) error {
	return func(tx *Tx, key K) error {
		_, err := tx.writing().Change(query, key)
		return err
	}
}

func eachInStretches[K any](ctx context.Context, s pruner, keys []K, change func(*Tx, K) error) error {
	for some := range slices.Chunk(keys, stretch) {
		err := s.UpdateNoSync(func(tx *Tx) error {
			for _, key := range some {
				if err := change(tx, key); err != nil {
					return err
				}
			}
			return nil
		})
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// survey reads the whole store once.
func (r *remains) survey(ctx context.Context, s pruner) error {
	var (
		key, kind, run string
		seq            int64
		body           []byte
	)
	for _, table := range []struct {
		query      string
		keys, into []any
		visit      func()
	}{
		{`SELECT digest FROM attachments WHERE digest > $1 ORDER BY digest`, []any{&key}, []any{&key}, func() { r.attachments[key] = true }},
		{`SELECT log, seq, body || private FROM events WHERE (log, seq) > ($1, $2) ORDER BY log, seq`, []any{&key, &seq}, []any{&key, &seq, &body}, func() { r.note(key, body) }},
		{`SELECT id, body FROM runs WHERE id > $1 ORDER BY id`, []any{&key}, []any{&key, &body}, func() { r.note(key, body) }},
		{`SELECT kind, name, body FROM records WHERE (kind, name) > ($1, $2) ORDER BY kind, name`, []any{&kind, &key}, []any{&kind, &key, &body}, func() {
			var t Token
			r.note(SiteLog, body)
			if kind == string(Tokens) && Tokens.decode(key, body, &t) == nil && r.goes(t.Run) {
				r.tokens = append(r.tokens, key)
			}
		}},
		{`SELECT id, run, body FROM actions WHERE id > $1 ORDER BY id`, []any{&key}, []any{&key, &run, &body}, func() {
			r.note(run, body)
			if r.goes(run) {
				r.actions = append(r.actions, key)
			}
		}},
		{`SELECT id, log FROM feed WHERE id > $1 ORDER BY id`, []any{&seq}, []any{&seq, &run}, func() {
			if r.goes(run) {
				r.feed = append(r.feed, seq)
			}
		}},
	} {
		key, kind, seq = "", "", 0
		err := s.walk(ctx, table.query, table.keys, func(rows *sql.Rows) error {
			err := rows.Scan(table.into...)
			if err == nil {
				table.visit()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *remains) goes(run string) bool {
	_, goes := r.logs[run]
	return goes
}

// note takes any digest in text for a reference, so that no kind of event needs to be known here.
func (r *remains) note(run string, text []byte) {
	const prefix, size = "sha256:", len("sha256:") + 64
	for at := bytes.Index(text, []byte(prefix)); at >= 0 && at+size <= len(text); at = bytes.Index(text, []byte(prefix)) {
		if digest := text[at : at+size]; r.attachments[string(digest)] {
			r.needed[string(digest)] = r.needed[string(digest)] || !r.goes(run)
		}
		text = text[at+len(prefix):]
	}
}
