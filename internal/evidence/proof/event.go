// Package proof defines a run's evidence: events, the Merkle tree over them,
// the signed checkpoints that seal it, and the signed statements of reviewers and
// verifiers. Package proofdir puts these together as a proof.
//
// An event has one spelling, a line of JSON, which is a leaf of an RFC 6962
// tree. A checkpoint is a C2SP signed note over the tree's size and root.
// Changing, removing or reordering a sealed event fails verification.
//
// The verifier is assumed to have the public key from elsewhere. Nothing here
// binds whoever holds the private key, and an old checkpoint says nothing of
// the events that followed it.
package proof

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// MaxEventSize is the most bytes that an encoded event may take.
const MaxEventSize = 1 << 20

// ErrTooLarge reports an event above MaxEventSize.
var ErrTooLarge = errors.New("event is over the size limit of 1 MiB")

// An Event is one entry of a log. Its strings may hold any bytes.
type Event struct {
	Seq            int64 // position in the log, from 1
	Time           time.Time
	Kind           string
	Action         string // the action's id
	Type           string // the kind of action, such as "connect"
	Actor          string
	ContractDigest string
	Resource       string
	Decision       string
	Code           string
	Outcome        string
	Message        string
	Fix            string
	// Detail holds anything that encoding/json takes. Read back, its numbers are json.Number.
	Detail map[string]any
}

type textField struct {
	key   string
	value *string
}

// textFields lists the string fields in the order in which they are written.
func (e *Event) textFields() [11]textField {
	return [...]textField{
		{"kind", &e.Kind}, {"action", &e.Action}, {"type", &e.Type}, {"actor", &e.Actor},
		{"contract_digest", &e.ContractDigest}, {"resource", &e.Resource}, {"decision", &e.Decision},
		{"code", &e.Code}, {"outcome", &e.Outcome}, {"message", &e.Message}, {"fix", &e.Fix},
	}
}

const (
	timeLayout = "2006-01-02T15:04:05.000000000Z"
	seqRoom    = len(`{"seq":9223372036854775807`)
)

// A Draft is an encoded event that does not know its position yet.
type Draft struct{ tail []byte }

// Draft checks and encodes all of e but Seq.
func (e Event) Draft() (Draft, error) {
	when := e.Time.UTC()
	if e.Kind == "" || when.IsZero() || when.Year() < 1 || when.Year() > 9999 {
		return Draft{}, errors.New("an event needs a kind and a time")
	}
	b := append(make([]byte, 0, 384), `,"time":"`...)
	b = append(when.AppendFormat(b, timeLayout), '"')
	for _, f := range e.textFields() {
		if *f.value != "" {
			b = append(append(append(b, `,"`...), f.key...), `":`...)
			b = appendString(b, *f.value)
		}
	}
	if len(e.Detail) > 0 {
		var err error
		if b, err = appendValue(append(b, `,"detail":`...), e.Detail, 0); err != nil {
			return Draft{}, fmt.Errorf("encode the event's detail: %w", err)
		}
	}
	b = append(b, '}')
	if seqRoom+len(b) > MaxEventSize {
		return Draft{}, ErrTooLarge
	}
	return Draft{b}, nil
}

// Len returns about how many bytes the event takes.
func (d Draft) Len() int { return len(d.tail) }

// At returns the event's spelling at position seq.
func (d Draft) At(seq int64) []byte {
	return append(appendSeq(make([]byte, 0, seqRoom+len(d.tail)), seq), d.tail...)
}

func appendSeq(b []byte, seq int64) []byte {
	return strconv.AppendInt(append(b, `{"seq":`...), seq, 10)
}

// MarshalJSON returns the event's one spelling. Call it directly where the
// bytes matter: json.Marshal goes on to escape <, > and &.
func (e Event) MarshalJSON() ([]byte, error) {
	d, err := e.Draft()
	if err != nil {
		return nil, err
	}
	return d.At(e.Seq), nil
}

// UnmarshalJSON reads an event in any spelling. ParseEvent is the strict reader.
func (e *Event) UnmarshalJSON(raw []byte) error {
	if len(raw) > MaxEventSize {
		return ErrTooLarge
	}
	var fields map[string]any
	if err := DecodeJSON(raw, &fields); err != nil {
		return fmt.Errorf("event is not a JSON object: %w", err)
	}
	seq, _ := fields["seq"].(json.Number)
	when, _ := fields["time"].(string)
	var errSeq, errTime error
	e.Seq, errSeq = seq.Int64()
	e.Time, errTime = time.Parse(time.RFC3339Nano, when)
	if errSeq != nil || errTime != nil {
		return errors.New("event lacks a valid seq or time")
	}
	for _, f := range e.textFields() {
		text, _ := fields[f.key].(string)
		*f.value = Unescape(text)
	}
	e.Detail, _ = unescapeValue(fields["detail"]).(map[string]any)
	return nil
}

// ParseEvent reads an event, and refuses every spelling but the canonical one.
// That rules out unknown and repeated keys, which readers could disagree on.
func ParseEvent(raw []byte) (Event, error) {
	var e Event
	if err := e.UnmarshalJSON(raw); err != nil {
		return Event{}, err
	}
	again, err := e.MarshalJSON()
	if err != nil {
		return Event{}, err
	}
	if !bytes.Equal(again, raw) {
		return Event{}, errors.New("event is not in canonical form")
	}
	return e, nil
}

const ToolAction, RequestAction = "tool", "request"
