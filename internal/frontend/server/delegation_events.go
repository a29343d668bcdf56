package server

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// An answer ends after maxRunEvents, or after the event that takes it over maxRunEventBytes.
const (
	maxRunEvents     = 10_000
	maxRunEventBytes = 8 << 20
)

// A runEvent is what an agent may know of an event. It has nothing of observed
// state, undos, verifiers, reviewers, operators, targets or the host's paths.
type runEvent struct {
	Seq      int64     `json:"seq"`
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind"`
	Action   string    `json:"action,omitempty"`
	Type     string    `json:"type,omitempty"`
	Resource string    `json:"resource,omitempty"`
	Decision string    `json:"decision,omitempty"`
	Code     string    `json:"code,omitempty"`
	Outcome  string    `json:"outcome,omitempty"`
	Message  string    `json:"message,omitempty"`
	Fix      string    `json:"fix,omitempty"`
	Detail   object    `json:"detail,omitempty"`
}

// shownDetail lists, by kind of event, the details that an agent sees.
var shownDetail = map[string][]string{
	proof.KindStart:  {"run", "parent", "expires", "share"},
	proof.KindChild:  {"run"},
	proof.KindRenew:  {"expires"},
	proof.KindEnd:    {"why", "exit_code"},
	proof.KindAction: {"digest"},
}

func runEventOf(e proof.Event) runEvent {
	shown := runEvent{Seq: e.Seq, Time: e.Time.UTC(), Kind: e.Kind, Action: e.Action, Type: e.Type, Decision: e.Decision, Code: e.Code, Outcome: e.Outcome}
	if e.Kind == proof.KindAction {
		if e.Type == "promote" || e.Type == "undo" || e.Detail["undoes"] != nil { // the agent did not propose it
			return shown
		}
		shown.Resource, shown.Message, shown.Fix = e.Resource, e.Message, e.Fix
	}
	shown.Detail = object{}
	for _, name := range shownDetail[e.Kind] {
		if value, ok := e.Detail[name]; ok {
			shown.Detail[name] = value
		}
	}
	return shown
}

func (x *exchange) seq(name string, fallback int64) (int64, error) {
	query := x.r.URL.Query()
	if !query.Has(name) {
		return fallback, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n < 0 {
		return 0, invalid("%s must be the seq of an event", name)
	}
	return n, nil
}

var errRangeRead = errors.New("the range is read")

func (x *exchange) runEvents() error {
	if err := over(x.session); err != nil {
		return err
	}
	run := x.id
	if run == "self" {
		run = x.session.Run
	}
	if covered, err := x.session.Covers(run); err != nil {
		return err
	} else if !covered {
		return store.ErrNotFound
	}
	from, err := x.seq("from", 1)
	if err != nil {
		return err
	}
	to, err := x.seq("to", math.MaxInt64)
	if err != nil {
		return err
	}
	var lines []byte
	count := 0
	err = x.gateway.Store.Events(run, from-1, func(e proof.Event, _ []byte) error {
		count++
		if e.Seq > to || count > maxRunEvents || len(lines) > maxRunEventBytes {
			return errRangeRead
		}
		lines = append(lines, encode(runEventOf(e))...)
		return nil
	})
	if err != nil && !errors.Is(err, errRangeRead) {
		return err
	}
	x.w.Header().Set("Content-Length", strconv.Itoa(len(lines))) // so that a cut answer is not taken for the log's end
	x.begin(http.StatusOK, "application/x-ndjson")
	x.send(lines)
	return nil
}
