package board

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// The limits of an account and of a post.
const (
	Quota    = 20_000_000 // bytes of titles, bodies and PDFs, quarantined ones included
	MaxPosts = 10_000     // as a row costs more than its content
	MaxTitle = 200        // characters
	MaxBody  = 100_000    // bytes
	PageSize = 50
)

// A Draft is what a caller asks to post. It names no author: that is the caller.
type Draft struct {
	Title string `json:"title"`
	Body  string `json:"body"`
	PDF   []byte `json:"-"` // nil for a post of text
	Key   string `json:"-"` // if set, a retry returns the first post
}

// A Post is what is shown of a draft that was accepted.
type Post struct {
	ID          int64  `json:"id"`
	Account     string `json:"account"`
	Title       string `json:"title"`
	Body        string `json:"body,omitempty"`
	Size        int64  `json:"size"`
	Assistant   bool   `json:"assistant"` // it came with an assistant's token
	Quarantined bool   `json:"quarantined"`
	PDFDigest   string `json:"pdf_sha256,omitempty"`
}

func (d Draft) check() error {
	switch text := d.Title + "\n" + d.Body; {
	case strings.TrimSpace(d.Title) == "" || utf8.RuneCountInString(d.Title) > MaxTitle:
		return fmt.Errorf("%w: a title has 1 to %d characters", ErrInvalid, MaxTitle)
	case len(d.Body) > MaxBody:
		return fmt.Errorf("%w: a body has at most %d bytes", ErrInvalid, MaxBody)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return fmt.Errorf("%w: text must be UTF-8 without NUL", ErrInvalid)
	case len(d.Key) > 255:
		return fmt.Errorf("%w: an idempotency key has at most 255 bytes", ErrInvalid)
	case d.PDF != nil && !bytes.HasPrefix(d.PDF, []byte("%PDF-")):
		return fmt.Errorf("%w: the file does not begin as a PDF does", ErrInvalid)
	}
	return nil
}

func (d Draft) by(c Caller) Post {
	p := Post{Account: c.account, Assistant: c.assistant, Title: d.Title, Body: d.Body, Size: int64(len(d.Title) + len(d.Body) + len(d.PDF))}
	if d.PDF != nil {
		sum := sha256.Sum256(d.PDF)
		p.Quarantined, p.PDFDigest = true, hex.EncodeToString(sum[:])
	}
	return p
}

// Add publishes a draft, or quarantines it if it has a PDF.
func (b *Board) Add(c Caller, d Draft) (Post, error) {
	if err := c.mustBeHolder(); err != nil && (!c.assistant || d.PDF != nil) {
		return Post{}, err
	} else if err := d.check(); err != nil {
		return Post{}, err
	}
	p := d.by(c)
	err := b.transact(func(tx *sql.Tx) error {
		earlier, err := scan(tx.QueryRow(selectPosts+`account = ? AND retry_key = ?`, c.account, d.Key))
		switch {
		case errors.Is(err, ErrNotFound):
			return insert(tx, &p, d)
		case err == nil && (earlier.Title != p.Title || earlier.Body != p.Body || earlier.PDFDigest != p.PDFDigest):
			return fmt.Errorf("%w: that idempotency key was used for another post", ErrConflict)
		}
		p = earlier
		return err
	})
	return p, err
}

func insert(tx *sql.Tx, p *Post, d Draft) error {
	var used, posts int64
	switch err := tx.QueryRow(selectUse, p.Account).Scan(&used, &posts); {
	case err != nil:
		return err
	case used+p.Size > Quota:
		return fmt.Errorf("%w: the post has %d bytes, and %d of %d are left", ErrQuota, p.Size, Quota-used, Quota)
	case posts >= MaxPosts:
		return fmt.Errorf("%w: an account has at most %d posts", ErrQuota, MaxPosts)
	}
	return tx.QueryRow(`INSERT INTO posts VALUES (NULL, ?, nullif(?, ''), ?, ?, ?, ?, ?, ?, ?) RETURNING id`,
		p.Account, d.Key, p.Assistant, p.Quarantined, p.Size, p.PDFDigest, p.Title, p.Body, d.PDF).Scan(&p.ID)
}

// Delete removes the caller's own post, which gives its bytes back.
func (b *Board) Delete(c Caller, id int64) error {
	if err := c.mustBeHolder(); err != nil {
		return err
	} else if _, err := b.Post(c, id); err != nil {
		return err
	}
	return b.change(fmt.Errorf("%w: the post is not yours", ErrForbidden), `DELETE FROM posts WHERE id = ? AND account = ?`, id, c.account)
}

// Used returns how much of its quota the caller's account has taken.
func (b *Board) Used(c Caller) (used int64, err error) {
	if err = c.mustBeHolder(); err == nil {
		err = b.db.QueryRow(selectUse, c.account).Scan(&used, new(int64))
	}
	return used, err
}

// Post returns one that the caller may see. Another's quarantined post looks like a missing one.
func (b *Board) Post(c Caller, id int64) (Post, error) {
	return scan(b.db.QueryRow(selectPosts+visible+` AND id = ?`, c.holder(), id))
}

// Posts returns a page of those that the caller may see, newest first and without bodies.
// It starts below the id before, unless that is 0.
func (b *Board) Posts(c Caller, before int64) ([]Post, error) {
	if before == 0 {
		before = math.MaxInt64
	}
	return b.list(visible+` AND id < ? ORDER BY id DESC LIMIT ?`, c.holder(), before, PageSize)
}

const (
	selectUse   = `SELECT coalesce(sum(size), 0), count(*) FROM posts WHERE account = ?`
	selectPosts = `SELECT id, account, title, body, size, assistant, quarantined, pdf_sha256 FROM posts WHERE `
	visible     = `(NOT quarantined OR account = ?)`
)

func scan(row interface{ Scan(...any) error }) (p Post, err error) {
	err = row.Scan(&p.ID, &p.Account, &p.Title, &p.Body, &p.Size, &p.Assistant, &p.Quarantined, &p.PDFDigest)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return p, err
}

func (b *Board) list(where string, args ...any) ([]Post, error) {
	rows, err := b.db.Query(selectPosts+where, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	posts := []Post{}
	for rows.Next() {
		p, err := scan(rows)
		if err != nil {
			return nil, err
		}
		p.Body = ""
		posts = append(posts, p)
	}
	return posts, rows.Err()
}
