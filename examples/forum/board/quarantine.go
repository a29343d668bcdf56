package board

import (
	"database/sql"
	"errors"
	"fmt"
)

// PDF returns a released paper. Until then not even its owner gets it, or the forum would host unreviewed files.
func (b *Board) PDF(c Caller, id int64) ([]byte, error) {
	if p, err := b.Post(c, id); err != nil {
		return nil, err
	} else if p.Quarantined {
		return nil, fmt.Errorf("%w: the PDF is in quarantine until an operator releases it", ErrForbidden)
	}
	return b.Inspect(id)
}

// Quarantined lists, for the operator, the papers that wait.
func (b *Board) Quarantined() ([]Post, error) { return b.list(`quarantined ORDER BY id`) }

// Inspect gives the operator a paper, released or not.
func (b *Board) Inspect(id int64) (pdf []byte, err error) {
	err = b.db.QueryRow(`SELECT pdf FROM posts WHERE id = ? AND pdf_sha256 != ''`, id).Scan(&pdf)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("%w with a PDF", ErrNotFound)
	}
	return pdf, err
}

// Release publishes a paper. It takes the digest of the file that the operator read, so a mistyped id releases nothing.
func (b *Board) Release(id int64, digest string) error {
	return b.change(fmt.Errorf("%w in quarantine with that digest", ErrNotFound),
		`UPDATE posts SET quarantined = 0 WHERE id = ? AND quarantined AND pdf_sha256 = ?`, id, digest)
}

// Reject deletes a quarantined paper, which gives its bytes back.
func (b *Board) Reject(id int64) error {
	return b.change(fmt.Errorf("%w in quarantine", ErrNotFound), `DELETE FROM posts WHERE id = ? AND quarantined`, id)
}
