package sqldb

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Lock stands for a part of the store that one transaction at a time may change.
//
// On PostgreSQL, a transaction that names none has the whole store to itself. One that
// names some shares the store's lock, and takes its own as it begins, in an order that
// is the same everywhere. So no two can wait for each other. SQLite has one writer anyway.
type Lock struct{ Kind, Name string }

// The locks are advisory ones, and each schema has its own. They end only once a commit is visible.
const (
	lockStore  = `SELECT pg_advisory_xact_lock(1668248164, hashtext(current_schema()))`
	shareStore = `SELECT pg_advisory_xact_lock_shared(1668248164, hashtext(current_schema()))`
	lockParts  = `SELECT pg_advisory_xact_lock(part # hashtext(current_schema())) FROM unnest('{%s}'::bigint[]) part`
)

func (l Lock) key() int64 {
	sum := sha256.Sum256([]byte(l.Kind + " " + l.Name))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// lockStatements returns the statements that take locks.
func lockStatements(locks []Lock) string {
	if len(locks) == 0 {
		return lockStore
	}
	var keys []string
	for _, l := range locks {
		keys = append(keys, strconv.FormatInt(l.key(), 10))
	}
	slices.Sort(keys)
	return shareStore + "; " + fmt.Sprintf(lockParts, strings.Join(keys, ","))
}

var errTooFewLocks = errors.New("the transaction must begin again with more locks")

// Need must be called before a change to what a lock stands for. If the transaction lacks
// the lock, it can change nothing more, and Write runs it again with that lock as well.
func (s Conn) Need(l Lock) error {
	if s.tx == nil {
		return nil
	} else if len(s.tx.locks) > 0 && !slices.Contains(s.tx.locks, l) {
		s.tx.lacks = append(s.tx.lacks, l)
	}
	return s.tx.checkLocks()
}

// NeedAll is Need for the whole store.
func (s Conn) NeedAll() {
	if s.tx != nil && len(s.tx.locks) > 0 {
		s.tx.lacksAll = true
	}
}

func (t *transaction) checkLocks() error {
	if t.lacksAll || len(t.lacks) > 0 {
		return errTooFewLocks
	}
	return nil
}
