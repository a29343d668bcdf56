package store

import "time"

// Outboxes holds how far each webhook has come, by the digest of its URL.
const Outboxes Table[Outbox] = "outbox"

// An Outbox is one webhook's place in the feed. One process at a time sends from it.
type Outbox struct {
	After   Cursor          `json:"after"`
	Waiting map[string]bool `json:"waiting,omitempty"` // actions whose end is still to be told
	Sender  string          `json:"sender,omitempty"`
	Until   time.Time       `json:"until,omitzero"` // when another may take over
}
