package sqldb

// On PostgreSQL, the feed's ids are not in the order of commits, and a reader that passed one
// which is yet to commit would never see it. So a writer takes its ids last, and shares the feed's lock from
// then until its commit. A reader notes the highest id that it sees, and waits for that lock.
// Writers do not wait for each other here, and so can share a sync of the disk.
const (
	shareFeed = `SELECT pg_advisory_xact_lock_shared(1668248165, hashtext(current_schema()))`
	awaitFeed = `SELECT pg_advisory_xact_lock(1668248165, hashtext(current_schema()))`
)

// AddToFeed gives a stretch of a log the next place in the feed.
func (s Conn) AddToFeed(log string, first, last int64) error {
	const insert = `INSERT INTO feed (log, first_seq, last_seq) VALUES ($1, $2, $3)`
	if s.tx == nil {
		return s.ChangeSoon(insert, log, first, last)
	}
	s.tx.feed = append(s.tx.feed, statement{insert, []any{log, first, last}})
	return nil
}

// SettledFeed returns the feed's last id and the end of that stretch, once no row can appear before it.
// The caller may know that already of the rows up to an id. It must not be in a transaction.
func (s Conn) SettledFeed(known int64) (id, seq int64, err error) {
	_, err = s.Get(`SELECT id, last_seq FROM feed ORDER BY id DESC LIMIT 1`, nil, &id, &seq)
	if err == nil && s.Shared() && id > known {
		err = s.Exec(awaitFeed)
	}
	return id, seq, err
}
