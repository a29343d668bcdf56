package store

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// Last refers to the newest run of a workspace.
const Last = "last"

// maxCandidates bounds the runs that an AmbiguousError lists.
const maxCandidates = 5

// An AmbiguousError lists some of the runs that Ref could mean, newest first.
type AmbiguousError struct {
	Ref  string
	Runs []Run
}

func (e *AmbiguousError) Error() string {
	ids := make([]string, len(e.Runs))
	for i, r := range e.Runs {
		ids[i] = r.ID
	}
	why := "several ids start with it"
	if e.Ref == Last {
		why = "the newest runs overlapped in time, or the clock went back"
	}
	return fmt.Sprintf("%q is ambiguous, because %s: %s", e.Ref, why, strings.Join(ids, ", "))
}

// Unwrap returns ErrAmbiguous.
func (e *AmbiguousError) Unwrap() error { return ErrAmbiguous }

// Resolve finds the run that ref means: an id, a unique prefix of one, or
// Last. Last passes over runs that failed to start. A mutating caller is
// refused Last if another run of the workspace was going at the same time,
// because the user may have either in mind.
func (s *Store) Resolve(ref, workspace string, mutating bool) (Run, error) {
	if ref == Last {
		return lastRun(s, workspace, mutating)
	}
	prefix := strings.ToLower(ref)
	if !isRunID(prefix) {
		return Run{}, fmt.Errorf("%w: %q", ErrNotFound, ref)
	}
	runs, err := s.selectRuns(maxCandidates, "id >= $1 AND id < $2", prefix, prefix+"~")
	if err != nil {
		return Run{}, err
	}
	switch len(runs) {
	case 0:
		return Run{}, fmt.Errorf("%w: %q", ErrNotFound, ref)
	case 1:
		return runs[0], nil
	}
	if exact, err := s.Run(prefix); err == nil {
		return exact, nil
	}
	return Run{}, &AmbiguousError{Ref: ref, Runs: runs}
}

func lastRun(s *Store, workspace string, mutating bool) (Run, error) {
	const started = "workspace = $1 AND state <> 'failed' AND host = $2"
	runs, err := s.selectRuns(1, started, proof.Escape(workspace), s.host)
	if err != nil {
		return Run{}, err
	}
	if len(runs) == 0 {
		return Run{}, fmt.Errorf("%w: none has started in %s", ErrNotFound, workspace)
	}
	newest := runs[0]
	if !mutating {
		return newest, nil
	}
	rivals := "ended > $4 OR state IN ('running', 'granted')"
	if s.shared == nil { // one that was stored later, by a clock that had gone back
		rivals += " OR rowid > (SELECT rowid FROM runs WHERE id = $3)"
	}
	others, err := s.selectRuns(maxCandidates-1, started+" AND id <> $3 AND ("+rivals+")",
		proof.Escape(workspace), s.host, newest.ID, toNanos(newest.Started))
	if err != nil {
		return Run{}, err
	}
	// Once an MCP client has gone, its own run has nothing left to change.
	others = slices.DeleteFunc(others, func(r Run) bool { return r.ID == newest.Parent && r.Kind == Stdio && r.State != Running })
	if len(others) > 0 {
		return Run{}, &AmbiguousError{Ref: Last, Runs: append(runs, others...)}
	}
	return newest, nil
}

func (s *Store) selectRuns(limit int, where string, args ...any) ([]Run, error) {
	return view(s, func(tx *Tx) ([]Run, error) { return selectRuns(tx.q, limit, where, args...) })
}

func selectRuns(q sqldb.Conn, limit int, where string, args ...any) (runs []Run, err error) {
	query := "SELECT " + runColumns + " FROM runs WHERE " + where + " ORDER BY started DESC, id DESC"
	if limit > 0 {
		query += fmt.Sprintf(" LIMIT %d", limit)
	}
	err = q.Each(func(rows *sql.Rows) (bool, error) {
		r, err := decodeRun(rows.Scan)
		runs = append(runs, r)
		return true, err
	}, query, args...)
	if err != nil {
		return nil, fmt.Errorf("list runs: %w", err)
	}
	return runs, nil
}
