package gate

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/proof"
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
	log recorder

	mu       sync.Mutex // guards the rest, and is held while counts are recorded, so that close waits for that
	recorded map[repeatKey]int
	repeated int // how many of those were not the first of their key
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
		r.recorded, r.counted = map[repeatKey]int{}, map[repeatKey]int{}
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
	r.counted[key]++
	if r.timer == nil {
		r.wait = max(2*r.wait, firstCountAfter)
		r.timer = time.AfterFunc(r.wait, r.flush)
	}
	return true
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
		_ = r.log.Append(proof.Event{ // a failed log refuses what follows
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

// NoteLookup records that a name which no rule covers was looked up for the first time.
func (g *Gate) NoteLookup(name string) {
	if !g.lookups.count(repeatKey{kind: proof.KindLookup, resource: name}) {
		_ = g.log.Append(proof.Event{Kind: proof.KindLookup, Detail: map[string]any{"name": name}}) // a failed log refuses what follows
	}
}
