package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// aliveFor is how long the store's word that a worker lives is relied on.
const aliveFor = 500 * time.Millisecond

// Elsewhere is the error of a request that another gateway is to take. Nothing was done about it here.
type Elsewhere struct {
	Address string
	worker  string
	all     *Sandboxes
}

func (e *Elsewhere) Error() string { return "the sandbox is at the gateway " + e.Address }

// WhileAlive returns a context that also ends when that gateway's lease does, as a machine that is lost closes no connection.
func (e *Elsewhere) WhileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		for wait.For(ctx, 2*time.Second) {
			if !e.all.isAlive(e.worker) {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

// peers is what a gateway remembers of the others.
type peers struct {
	address string // its own

	mu   sync.Mutex // guards seen
	seen map[string]peer
}

type peer struct {
	alive   time.Time
	address string
}

func (p *peers) get(worker string) peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen[worker]
}

// put forgets a worker that has no time of life.
func (p *peers) put(worker string, known peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.seen == nil {
		p.seen = map[string]peer{}
	}
	p.seen[worker] = known
	if known.alive.IsZero() {
		delete(p.seen, worker)
	}
}

func (all *Sandboxes) isAlive(worker string) bool {
	known := all.peers.get(worker)
	if worker == all.worker || time.Since(known.alive) < aliveFor {
		return true
	}
	known.alive = time.Time{}
	if all.state.Store.Peers.Alive(worker) {
		known.alive = time.Now()
	}
	all.peers.put(worker, known)
	return !known.alive.IsZero()
}

// announce tells the other gateways how many sandboxes this one takes, and forgets those that have ended.
func (all *Sandboxes) announce(capacity int) error {
	s := all.state.Store
	hosts, err := store.SandboxHosts.List(s)
	if err != nil {
		return err
	}
	ended := slices.DeleteFunc(hosts, func(h store.SandboxHost) bool { return all.isAlive(h.Worker) })
	own := store.SandboxHost{Worker: all.worker, Host: s.Host(), Service: all.service, Address: all.peers.address, Capacity: capacity}
	return s.UpdateNoSync(func(tx *store.Tx) (err error) {
		for _, h := range ended {
			err = errors.Join(err, store.SandboxHosts.Delete(tx, h.Worker))
		}
		return errors.Join(err, store.SandboxHosts.Put(tx, own.Worker, own))
	})
}

// towards returns the way to a worker that is alive.
func (all *Sandboxes) towards(worker string) error {
	known := all.peers.get(worker)
	if known.address == "" {
		h, found, err := store.SandboxHosts.Read(all.state.Store, worker)
		if err != nil {
			return err
		} else if !found {
			return errMoved
		}
		known.address = h.Address
		all.peers.put(worker, known)
	}
	return &Elsewhere{known.address, worker, all}
}

// others lists the other gateways of this service that take sandboxes. If the store cannot say, there are none.
func (all *Sandboxes) others() []store.SandboxHost {
	if all.service == "" {
		return nil
	}
	hosts, _ := store.SandboxHosts.List(all.state.Store)
	return slices.DeleteFunc(hosts, func(h store.SandboxHost) bool {
		return h.Worker == all.worker || h.Service != all.service || h.Capacity == 0 || !all.isAlive(h.Worker)
	})
}

// onHost returns the way to a gateway in another state folder, or nil.
func (all *Sandboxes) onHost(host string) error {
	for _, h := range all.others() {
		if h.Host == host && host != all.state.Store.Host() {
			return &Elsewhere{h.Address, h.Worker, all}
		}
	}
	return nil
}

// withRoom returns the way to the least full gateway that has room for a sandbox, and could get its files, or nil.
func (all *Sandboxes) withRoom(e *entry) (there error) {
	others := all.others()
	if len(others) == 0 {
		return nil
	}
	loads, _ := all.state.Store.SandboxLoads(e.Tenant) // without them, the one that is asked says if it is full
	least := 1.0
	for _, h := range others {
		load := loads[h.Worker]
		full := float64(load.All) / float64(h.Capacity)
		if full < least && load.OfTenant < all.Quotas.share(e.Tenant, h.Capacity) && (!e.OnDisk || h.Host == e.Host) {
			there, least = &Elsewhere{h.Address, h.Worker, all}, full
		}
	}
	return there
}

// hasRoom reports whether one more sandbox of a tenant may be open here. The caller holds all.mu.
func (all *Sandboxes) hasRoom(tenant string) bool {
	return !all.closed && all.seated < all.Max && all.seats[tenant] < all.Quotas.share(tenant, all.Max)
}

// passOn returns the way to another gateway if this one has no room for a sandbox, or is draining, and that one has.
func (all *Sandboxes) passOn(e *entry) error {
	all.mu.Lock()
	room := all.hasRoom(e.Tenant) && !all.draining
	all.mu.Unlock()
	if room {
		return nil
	}
	return all.withRoom(e)
}

// seat counts a sandbox against the gateway's capacity, until unseat.
func (b *Sandbox) seat() error {
	all := b.all
	all.mu.Lock()
	defer all.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	tenant := b.stored.Tenant
	switch {
	case b.seated:
		return nil
	case b.leaving:
		return errMoved
	case all.closed:
		return stopping()
	case all.seated >= all.Max:
		return gate.Refuse(policy.RateLimited, fmt.Sprintf("%d sandboxes are open, which is the limit", all.Max), "close or pause one")
	case !all.hasRoom(tenant):
		return gate.Refuse(policy.RateLimited, fmt.Sprintf("the tenant %s has %d sandboxes open, and by default no tenant gets more than half of a gateway", tenant, all.seats[tenant]),
			"close or pause one, or have an operator set --quota sandboxes=N")
	}
	b.seated = true
	all.seated++
	all.seats[tenant]++
	return nil
}

// seatOrPassOn is seat for a sandbox that was at rest.
func (b *Sandbox) seatOrPassOn() error {
	b.mu.Lock()
	seated := b.seated
	b.mu.Unlock()
	if seated {
		return nil
	} else if there := b.all.passOn(b.entry()); there != nil {
		return there
	}
	return b.seat()
}

func (b *Sandbox) unseat() {
	all := b.all
	all.mu.Lock()
	defer all.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.seated {
		return
	}
	b.seated = false
	all.seated--
	all.seats[b.stored.Tenant]--
	if all.seats[b.stored.Tenant] == 0 {
		delete(all.seats, b.stored.Tenant)
	}
}
