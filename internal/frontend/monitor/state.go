package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// steps is how finely a rule's time is divided, which bounds the size of a window.
const steps = 100

// A state is a place in the feed, and all that follows from the events up to there. It is saved
// whole, so after a restart each event has been counted once, or is yet to be read.
type state struct {
	Cursor  store.Cursor       `json:"cursor"`
	Latest  time.Time          `json:"latest"` // of the events that were counted
	Windows map[string]*window `json:"windows"`
	Owed    []stop             `json:"owed"` // decided, and not yet carried out
}

// A window is one rule's count for one subject.
type window struct {
	Amounts []amount      `json:"amounts"`
	Within  time.Duration `json:"within"`
	// Answered is where the feed stood when the rule last stopped the subject. What came before has had its answer.
	Answered store.Cursor `json:"answered,omitzero"`
}

type amount struct {
	Time time.Time `json:"time"` // of the latest event in it
	N    int64     `json:"n"`
}

// A stop is a pause or a revocation.
type stop struct {
	Act     string      `json:"act"`
	Subject store.Pause `json:"subject"` // with the reason
	Window  string      `json:"window"`
}

func after(a, b store.Cursor) bool { return a.Group > b.Group || a.Group == b.Group && a.Seq > b.Seq }

// count takes the next event in, and notes the stops that it calls for. It goes by the events' own
// times, so that a backlog is not taken for a burst.
func (s *state) count(rules []Rule, at store.Cursor, e *event) {
	s.Cursor = at
	for _, r := range rules {
		n := r.amount(e)
		subject, counts := r.subject(e)
		if n == 0 || !counts {
			continue
		}
		key := r.key(subject)
		if s.Windows[key] == nil {
			s.Windows[key] = new(window)
		}
		w := s.Windows[key]
		w.Within, s.Latest = r.Within, e.Time
		if !after(at, w.Answered) {
			continue
		}
		if total := w.add(e.Time, n); total > r.Over {
			w.Amounts, subject.Reason = nil, r.reason(total)
			s.Owed = append(s.Owed, stop{r.Then, subject, key})
		}
	}
}

// add returns the total of the time that ends at t.
func (w *window) add(t time.Time, n int64) (total int64) {
	w.Amounts = slices.DeleteFunc(w.Amounts, func(a amount) bool { return t.Sub(a.Time) >= w.Within })
	step := w.Within / steps
	if last := len(w.Amounts) - 1; last >= 0 && !t.Truncate(step).After(w.Amounts[last].Time) {
		w.Amounts[last].N += n
		if t.After(w.Amounts[last].Time) { // gateways' events are stored slightly out of order
			w.Amounts[last].Time = t
		}
	} else {
		w.Amounts = append(w.Amounts, amount{t, n})
	}
	for _, a := range w.Amounts {
		total += a.N
	}
	return total
}

// loadState returns nil if there is no file.
func loadState(path string) (*state, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s := new(state)
	if json.Unmarshal(text, s) != nil || s.Windows == nil || slices.Contains(slices.Collect(maps.Values(s.Windows)), nil) {
		return nil, &statedir.InputError{Msg: path + " is not a monitor's state", Hint: "remove it to count from now on"}
	}
	return s, nil
}

// save drops the windows in which nothing counts any more.
func (s *state) save(path string) error {
	maps.DeleteFunc(s.Windows, func(_ string, w *window) bool {
		recent := func(a amount) bool { return s.Latest.Sub(a.Time) < 2*w.Within } // with room for events that are out of order
		return !slices.ContainsFunc(w.Amounts, recent) && !after(w.Answered, s.Cursor)
	})
	text, err := json.Marshal(s)
	if err == nil {
		err = statedir.WriteAtOnce(path, text)
	}
	if err != nil {
		return fmt.Errorf("save the monitor's state: %w", err)
	}
	return nil
}
