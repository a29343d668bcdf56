package store

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// The tables of evidence from other machines.
const (
	Hosts   Table[Host]   = "host"   // by name, in lower case
	Uploads Table[Upload] = "upload" // by id
	Pushed  Table[Push]   = "pushed" // by host and run
)

// Uploader is the role of a token that can only push proofs and reports.
const Uploader Role = "uploader"

// ErrNoUpload reports that no upload has an id.
var ErrNoUpload = errors.New("no such proof")

// A Host is a machine whose proofs are accepted.
type Host struct {
	Name   string    `json:"name"`
	Key    string    `json:"key"`    // as proof.EncodeKey writes it
	Tenant string    `json:"tenant"` // whose reviewers see its proofs
	Added  time.Time `json:"added"`
	// Ephemeral says that its key starts a new site log each time, as in CI, so none is remembered.
	Ephemeral bool `json:"ephemeral,omitempty"`

	Size       int64      `json:"size"` // of its site log, when it last pushed
	Root       proof.Hash `json:"root,omitzero"`
	Checkpoint string     `json:"checkpoint,omitempty"` // the same, as it signed it
}

// An Upload is a proof or a conformance report that a host pushed, and that verified when it came.
type Upload struct {
	ID       string    `json:"id"` // begins with the time
	Host     string    `json:"host"`
	Tenant   string    `json:"tenant"`
	Received time.Time `json:"received"`
	By       string    `json:"by"`
	Archive  string    `json:"archive"` // the attachment: a zip of the proof's folder, or the report's envelope
	Subject  string    `json:"subject"` // its name in Pushed
	// Anchored says that the proof is in a site log which extends all that the host has shown before.
	Anchored bool `json:"anchored"`

	// The rest is the host's word, and may hold any text.
	Run        string   `json:"run,omitempty"`  // empty for a period
	Runs       int      `json:"runs,omitempty"` // in a period
	Events     int64    `json:"events"`
	Incomplete bool     `json:"incomplete"`
	Claims     []string `json:"claims"`
	NonClaims  []string `json:"non_claims"`

	Report *UploadedReport `json:"report,omitempty"` // set if it is a report, and no proof
}

// An UploadedReport sums up a conformance report. It may hold any text.
type UploadedReport struct {
	Kind     string    `json:"kind"` // host or adapter
	Subject  string    `json:"subject,omitempty"`
	Binary   string    `json:"binary"`
	Kernel   string    `json:"kernel"`
	Contract string    `json:"contract_digest"`
	Ended    time.Time `json:"ended"`
	Passed   bool      `json:"passed"`
	// Unmet has a line for each check that failed or was not run.
	Unmet []string `json:"unmet"`
}

// A Push is the latest upload of one run, or of one period.
type Push struct {
	Upload     string `json:"upload"`
	Statement  string `json:"statement"` // its digest
	Checkpoint string `json:"checkpoint"`
}

// UploadID returns the id of an upload that came at a time. Ids sort by that.
func UploadID(at time.Time, random string) string {
	return fmt.Sprintf("%016x%s", max(0, at.UnixNano()), random)
}

// An UploadFilter selects uploads. The zero value selects all.
type UploadFilter struct {
	Tenants []string // any of these
	Host    string
	Before  string // the id of the last one of the previous page
	Limit   int
}

// Uploads returns the uploads that f selects, newest first.
func (s *Store) Uploads(f UploadFilter) (all []Upload, err error) {
	for before, read := cmp.Or(f.Before, "z"), stretch; read == stretch && err == nil && (f.Limit == 0 || len(all) < f.Limit); {
		read = 0
		err = s.View(func(tx *Tx) error {
			return tx.q.Each(func(rows *sql.Rows) (bool, error) {
				var body []byte
				var u Upload
				err := rows.Scan(&before, &body)
				read++
				if err == nil {
					err = Uploads.decode(before, body, &u)
				}
				if (len(f.Tenants) == 0 || slices.Contains(f.Tenants, u.Tenant)) && (f.Host == "" || strings.EqualFold(f.Host, u.Host)) {
					all = append(all, u)
				}
				return f.Limit == 0 || len(all) < f.Limit, err
			}, `SELECT name, body FROM records WHERE kind = $1 AND name < $2 ORDER BY name DESC LIMIT $3`, string(Uploads), proof.Escape(before), stretch)
		})
	}
	return all, err
}

// Upload returns one upload. Its zip is the Attachment that Archive names.
func (s *Store) Upload(id string) (Upload, error) {
	u, found, err := Uploads.Read(s, proof.Escape(id))
	if err == nil && !found {
		err = fmt.Errorf("%w: %.80q", ErrNoUpload, id)
	}
	return u, err
}
