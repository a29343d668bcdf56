package gate

import (
	"fmt"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// An eventList keeps events of every kind.
type eventList struct {
	journal
	all []proof.Event
}

func (l *eventList) Append(e proof.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, e)
	return nil
}

func TestAFloodOfRefusalsIsCounted(t *testing.T) {
	const flood = 20_000
	for _, c := range []struct{ distinct, recorded int }{{1, maxIdentical}, {1000, 1000 + maxRepeats}, {flood, maxDistinct}} {
		log := new(eventList)
		g, _, _ := setUp(t)
		g.log = log
		for i := range flood {
			name := fmt.Sprint(i % c.distinct)
			_, _ = g.Do(t.Context(), Action{By: Agent(), Kind: always(policy.Decision{}), Resource: name})
			g.NoteLookup(name)
		}
		g.Close()
		recorded, counted := map[string]int{}, map[string]int{}
		for _, e := range log.all {
			if e.Kind == proof.KindRepeated {
				counted[e.Type] += e.Detail["count"].(int)
			} else {
				recorded[e.Kind]++
			}
		}
		if recorded["action"] != c.recorded || counted["connect"] != flood-c.recorded || recorded["lookup"] != c.recorded || counted["lookup"] != flood-c.recorded {
			t.Errorf("%d distinct: recorded %v, counted %v", c.distinct, recorded, counted)
		}
	}
}
