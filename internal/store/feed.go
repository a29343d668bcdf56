package store

import (
	"database/sql"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// A Cursor is a place among the events of all logs. The zero value is before the first.
type Cursor struct{ Group, Seq int64 }

func (c Cursor) String() string { return fmt.Sprintf("%d.%d", c.Group, c.Seq) }

// ParseCursor reverses String.
func ParseCursor(text string) (c Cursor, err error) {
	if _, err = fmt.Sscanf(text, "%d.%d", &c.Group, &c.Seq); err != nil || c.String() != text {
		return c, fmt.Errorf("%.40q is not a cursor", text)
	}
	return c, nil
}

// A FeedEvent is an event with its log and its place.
type FeedEvent struct {
	Cursor Cursor
	Log    string
	Raw    []byte // its leaf

	private []byte
}

// Whole spells the event with its private text in place.
func (e FeedEvent) Whole() ([]byte, error) {
	return StoredEvent{e.Cursor.Seq, e.Raw, e.private}.Whole()
}

// Feed returns some of the events that follow a cursor, in the order in which they were stored.
// No event is ever stored before one that it has returned.
func (s *Store) Feed(after Cursor) (page []FeedEvent, err error) {
	size := 0
	err = s.db.Read(func(q sqldb.Conn) error {
		end, _, err := q.SettledFeed(after.Group)
		if err != nil {
			return err
		}
		return q.Each(func(rows *sql.Rows) (bool, error) {
			var e FeedEvent
			err := rows.Scan(&e.Cursor.Group, &e.Cursor.Seq, &e.Log, &e.Raw, &e.private)
			page, size = append(page, e), size+len(e.Raw)+len(e.private)
			return size < pageSize, err
		}, `SELECT feed.id, seq, feed.log, body, private FROM feed CROSS JOIN events
			WHERE events.log = feed.log AND seq BETWEEN first_seq AND last_seq AND feed.id BETWEEN $1 AND $3 AND (feed.id > $1 OR seq > $2) ORDER BY feed.id, seq LIMIT 1000`, after.Group, after.Seq, end)
	})
	return page, err
}

// FeedEnd returns the cursor of the latest event.
func (s *Store) FeedEnd() (c Cursor, err error) {
	err = s.db.Read(func(q sqldb.Conn) (err error) {
		c.Group, c.Seq, err = q.SettledFeed(0)
		return err
	})
	return c, err
}

// Outboxes holds how far each webhook has come, by the digest of its URL.
const Outboxes Table[Outbox] = "outbox"

// An Outbox is one webhook's place in the feed. One process at a time sends from it.
type Outbox struct {
	After   Cursor          `json:"after"`
	Waiting map[string]bool `json:"waiting,omitempty"` // actions whose end is still to be told
	Sender  string          `json:"sender,omitempty"`
	Until   time.Time       `json:"until,omitzero"` // when another may take over
}
