package gate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/coord"
)

const (
	// listenEvery is how often a Registry reads the store's change signal.
	listenEvery = 20 * time.Millisecond
	// listenLost is how often it tries while the store does not answer.
	listenLost = 200 * time.Millisecond
	// settleFor is how long a pause or a revocation waits for a call, from when that was sent.
	settleFor = 2 * time.Second
)

// A Registry holds the gates of one process, and has them obey what operators
// do in any other. It is safe for concurrent use.
type Registry struct {
	onResult atomic.Pointer[func(Identity, Action, Result)]

	store  *store.Store
	worker *coord.Worker
	end    context.CancelFunc
	ended  chan struct{}

	mu        sync.Mutex // guards the rest
	gates     map[*Gate]watcher
	waiters   map[string]map[chan struct{}]bool // by action; "" waits for any change
	unwritten []func() error                    // writes that the store has yet to take
}

// A watcher is what a Registry knows of one gate.
type watcher struct {
	obey func(store.AuthorityState) error
	last bool
}

// NewRegistry enlists this process as one that acts.
func NewRegistry(s *store.Store) (*Registry, error) {
	worker, err := s.Peers.Register()
	if err != nil {
		return nil, err
	}
	ctx, end := context.WithCancel(context.Background())
	k := &Registry{store: s, worker: worker, end: end, ended: make(chan struct{}), gates: map[*Gate]watcher{}, waiters: map[string]map[chan struct{}]bool{}}
	go k.listen(ctx, s.Peers.ChangeToken())
	return k, nil
}

// Worker returns the id by which the store knows this process.
func (k *Registry) Worker() string { return k.worker.ID }

// Open returns a gate that records in log.
func (k *Registry) Open(id Identity, log *store.Log) *Gate {
	g := newGate(k, id, log)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.gates[g] = watcher{}
	return g
}

// DoForSite takes an operator's action through a gate of its own, which obeys the standing of id's run and
// records in the site's log. A run's log would count the action among what the agent reached.
func (k *Registry) DoForSite(ctx context.Context, id Identity, a Action) error {
	log := k.store.Log(store.SiteLog)
	g := k.Open(id, log)
	_, err := g.Do(ctx, a)
	g.Close()
	return cmp.Or(err, log.Close(nil))
}

// Obey has f told the run's standing whenever that may have changed. An operator's
// command returns only after f has succeeded. Calls do not overlap.
func (g *Gate) Obey(f func(store.AuthorityState) error) { g.obey(f, false) }

// ObeyLast is Obey for a run that serves others: it is told once their calls have had time to finish.
func (g *Gate) ObeyLast(f func(store.AuthorityState) error) { g.obey(f, true) }

func (g *Gate) obey(f func(store.AuthorityState) error, last bool) {
	g.registry.mu.Lock()
	defer g.registry.mu.Unlock()
	if _, open := g.registry.gates[g]; open {
		g.registry.gates[g] = watcher{f, last}
	}
}

func (k *Registry) forget(g *Gate) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.gates, g)
}

// Close ends the Registry. Its gates must have been closed.
func (k *Registry) Close() {
	k.end()
	<-k.ended
	k.retryWrites()
	k.worker.Leave()
}

func (k *Registry) listen(ctx context.Context, heard uint64) {
	defer close(k.ended)
	tick := time.NewTicker(listenEvery)
	defer tick.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		bell := k.store.Peers.ChangeToken()
		if bell == heard && time.Since(last) < reread {
			continue
		}
		heard, last = bell, time.Now()
		// The epoch is read first, so that all it covers is in the standings.
		epoch, err := k.store.Epoch()
		tick.Reset(listenEvery)
		if err != nil {
			tick.Reset(listenLost)
		}
		if k.enforce() == nil && err == nil {
			_ = k.worker.Acknowledge(epoch) // without it, the operator is told that this process did not answer
		}
		k.wakeAll()
		k.retryWrites()
	}
}

// enforce brings each gate into line with its run's standing.
func (k *Registry) enforce() (err error) {
	var stopping []*Gate
	var later []func() error
	gates := k.snapshot()
	k.refresh(gates)
	for g, c := range gates {
		if c.obey == nil && !g.acting() {
			continue
		}
		s, failure := g.Standing()
		err = errors.Join(err, failure)
		if failure != nil && k.worker.Lapsed() {
			s = store.AuthorityState{Pause: &store.Pause{By: "cordon", Reason: "the database cannot be reached"}}
		} else if failure != nil {
			continue
		} else if s.Revoked {
			g.Abort()
		}
		if c.last {
			later = append(later, func() error { return c.obey(s) })
		} else if c.obey != nil {
			err = errors.Join(err, c.obey(s))
		}
		if s.Revoked || s.Pause != nil {
			stopping = append(stopping, g)
		}
	}
	for slices.ContainsFunc(stopping, func(g *Gate) bool { return g.actingSince(time.Now().Add(-settleFor)) }) {
		time.Sleep(time.Millisecond)
	}
	for _, obey := range later {
		err = errors.Join(err, obey())
	}
	return err
}

// refresh drops the standing that each gate knows, and reads at once those that enforce needs. A gate that gets none reads its own.
func (k *Registry) refresh(gates map[*Gate]watcher) {
	var runs []string
	for g, c := range gates {
		g.known.Store(nil)
		if c.obey != nil && g.id.Run != store.SiteLog {
			runs = append(runs, g.id.Run)
		}
	}
	if len(runs) < 2 {
		return
	}
	bell, began := k.store.Peers.ChangeToken(), time.Now()
	standings, _ := k.store.Authorities(runs)
	for g := range gates {
		if s, read := standings[g.id.Run]; read {
			g.known.CompareAndSwap(nil, &knownStanding{s, bell, began})
		}
	}
}

func (k *Registry) snapshot() map[*Gate]watcher {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.gates)
}

// Await returns an action once done accepts it, or as it is when ctx ends.
func (k *Registry) Await(ctx context.Context, id string, done func(*store.Action) bool) (*store.Action, error) {
	changed, stop := k.Watch(id)
	defer stop()
	for {
		a, err := Lapse(k.store, id)
		if err != nil || done(a) || ctx.Err() != nil {
			return a, err
		}
		var expiry <-chan time.Time
		if a.Status == store.Pending {
			expiry = time.After(time.Until(a.Expires))
		}
		select {
		case <-changed:
		case <-expiry:
		case <-ctx.Done():
		}
	}
}

// Watch signals when this process changes an action, when the store signals a change, and every second.
func (k *Registry) Watch(id string) (changed <-chan struct{}, stop func()) {
	signal := make(chan struct{}, 1)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.waiters[id] == nil {
		k.waiters[id] = map[chan struct{}]bool{}
	}
	k.waiters[id][signal] = true
	return signal, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.waiters[id], signal)
		if len(k.waiters[id]) == 0 {
			delete(k.waiters, id)
		}
	}
}

func (k *Registry) wake(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	nudge(k.waiters[id])
}

func (k *Registry) wakeAll() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, signals := range k.waiters {
		nudge(signals)
	}
}

func nudge(signals map[chan struct{}]bool) {
	for signal := range signals {
		select {
		case signal <- struct{}{}:
		default:
		}
	}
}

// OnResult has f told what became of each action, on the goroutine of Do. It is for counting, and is no record.
func (k *Registry) OnResult(f func(Identity, Action, Result)) { k.onResult.Store(&f) }

func (k *Registry) tell(id Identity, a Action, r Result) {
	if f := k.onResult.Load(); f != nil {
		(*f)(id, a, r)
	}
}
