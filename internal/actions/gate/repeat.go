package gate

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// How many of a run's refusals get events of their own. The rest are counted.
const (
	maxIdentical = 100  // of one type, resource and code
	maxRepeats   = 5000 // in all, besides the first of each
	maxDistinct  = 2000 // past these, a count does not name its resource
)

// firstCountAfter is how long a count waits to be recorded. The wait doubles
// each time, so a flood that never ends adds less and less to the log.
const firstCountAfter = time.Second

type repeatKey struct{ kind, resource, code string }

// repeats bounds what refusals can add to a log.
type repeats struct {
	record func(proof.Event)

	mu       sync.Mutex // guards the rest, and is held while counts are recorded, so that close waits for that
	recorded map[repeatKey]int
	repeated int // how many of those were not the first of their key
	calls    map[callKey]refusedCall
	counted  map[repeatKey]int
	timer    *time.Timer // set while there are counts
	wait     time.Duration
	closed   bool
}

// count reports whether it has counted a refusal. If not, the caller records it.
func (r *repeats) count(key repeatKey) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recorded == nil {
		r.recorded = map[repeatKey]int{}
	}
	switch before := r.recorded[key]; {
	case r.closed: // no count would be recorded any more
		return false
	case before == 0 && len(r.recorded) < maxDistinct:
		r.recorded[key]++
		return false
	case before == 0:
		key.resource = ""
	case before < maxIdentical && r.repeated < maxRepeats:
		r.recorded[key]++
		r.repeated++
		return false
	}
	r.add(key)
	return true
}

// add counts one refusal. The caller must hold r.mu.
func (r *repeats) add(key repeatKey) {
	if r.counted == nil {
		r.counted = map[repeatKey]int{}
	}
	r.counted[key]++
	if r.timer == nil {
		r.wait = max(2*r.wait, firstCountAfter)
		r.timer = time.AfterFunc(r.wait, r.flush)
	}
}

// A callKey is all that makes two refused calls identical.
type callKey struct{ content, code, message, blockedBy string }

type refusedCall struct {
	last  store.Action
	times int
}

// countCall is count for a call, whose caller needs an action to ask about. If
// it has counted the refusal, it returns the last identical one that was stored.
func (r *repeats) countCall(call callKey) (earlier store.Action, counted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.calls[call]
	if r.closed || seen.times < maxIdentical {
		return earlier, false
	}
	r.add(repeatKey{seen.last.Type, seen.last.Resource, call.code})
	return seen.last, true
}

// noteCall remembers a refused call that was stored.
func (r *repeats) noteCall(call callKey, stored store.Action) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls == nil {
		r.calls = map[callKey]refusedCall{}
	}
	if seen, known := r.calls[call]; known || len(r.calls) < maxDistinct {
		r.calls[call] = refusedCall{stored, seen.times + 1}
	}
}

// flush records the counts, and starts them again from zero.
func (r *repeats) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
	for _, key := range slices.SortedFunc(maps.Keys(r.counted), func(a, b repeatKey) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.resource, b.resource), cmp.Compare(a.code, b.code))
	}) {
		r.record(proof.Event{
			Kind: proof.KindRepeated, Type: key.kind, Resource: key.resource, Code: key.code, Detail: map[string]any{"count": r.counted[key]},
		})
	}
	clear(r.counted)
}

func (r *repeats) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.flush()
}

// recordCount appends an event that no action waits for.
func (g *Gate) recordCount(e proof.Event) {
	if g.id.Confined { // its supervisor closes the gate, and then seals the log
		_ = g.log.Append(e)
		return
	}
	draft, err := g.log.Draft(e)
	if err == nil { // another process may have ended the run and sealed its log by now
		err = g.registry.store.UpdateNoSync(func(tx *store.Tx) error { return errors.Join(tx.Add(g.id.Run, draft), tx.Reseal(g.id.Run)) }, store.LogLock(g.id.Run))
	}
	if errors.Is(err, sqldb.ErrUnreachable) && !errors.As(err, new(*sqldb.UncertainError)) {
		_ = g.log.Append(e) // which keeps it until the database is back
	}
}

// NoteLookup records that a name which no rule covers was looked up for the first time.
func (g *Gate) NoteLookup(name string) {
	if !g.lookups.count(repeatKey{kind: proof.KindLookup, resource: name}) {
		_ = g.log.Append(proof.Event{Kind: proof.KindLookup, Detail: map[string]any{"name": name}}) // a failed log refuses what follows
	}
}
