package sqldb

import (
	"cmp"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// A transaction is one attempt at a write on PostgreSQL.
type transaction struct {
	locks    []Lock // none: it has the whole store
	lacks    []Lock
	lacksAll bool

	unsent []statement // they go before the next statement, or with the commit
	feed   []statement // they go with the commit
	failed error       // of sending some
}

type statement struct {
	query string
	args  []any
}

// ChangeSoon is Change for a caller that needs no answer. On PostgreSQL, those that follow
// each other share a round trip, and a failure shows at the next statement or the commit.
func (s Conn) ChangeSoon(query string, args ...any) error {
	if s.tx == nil {
		_, err := s.Change(query, args...)
		return err
	}
	s.tx.unsent = append(s.tx.unsent, statement{query, args})
	return nil
}

// catchUp sends what ChangeSoon has kept, and fails if the transaction cannot go on.
func (s Conn) catchUp() error {
	t := s.tx
	if t == nil {
		return nil
	} else if err := cmp.Or(t.failed, t.checkLocks()); err != nil || len(t.unsent) == 0 {
		return err
	}
	t.failed, t.unsent = s.send(t.unsent, false), nil
	return t.failed
}

// send runs statements in one round trip, once the connection knows them. After one that fails, none runs.
func (s Conn) send(statements []statement, commit bool) error {
	return s.conn.Raw(func(driver any) error {
		conn := driver.(*stdlib.Conn).Conn()
		if conn.IsClosed() || conn.PgConn().TxStatus() != 'T' { // COMMIT would roll back, and call that success
			return errors.New("a statement failed, and the transaction with it")
		}
		var batch pgconn.Batch
		var encoded pgx.ExtendedQueryBuilder
		for _, st := range statements {
			ctx, args := s.bind(st.args)
			prepared, err := conn.Prepare(ctx, st.query, st.query)
			if err == nil {
				err = encoded.Build(conn.TypeMap(), prepared, args)
			}
			if err != nil {
				return err
			}
			batch.ExecPrepared(prepared.Name, encoded.ParamValues, encoded.ParamFormats, nil)
		}
		if commit {
			batch.ExecParams("COMMIT", nil, nil, nil, nil)
		}
		err := conn.PgConn().ExecBatch(s.remote.feed(), &batch).Close()
		if err != nil && commit && conn.IsClosed() {
			return &UncertainError{cause: err}
		}
		return err
	})
}

func (s Conn) commit() error {
	t := s.tx
	if len(t.feed) > 0 {
		t.unsent = append(append(t.unsent, statement{query: shareFeed}), t.feed...)
	}
	return s.send(t.unsent, true)
}
