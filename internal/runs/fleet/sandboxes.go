package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/disks"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// The defaults and bounds of disposable sandboxes.
const (
	DefaultIdle            = 15 * time.Minute
	DefaultMaxSandboxes    = 256
	DefaultCheckpointEvery = 30 * time.Second
	MaxSandboxLease        = 24 * time.Hour
	PausedFor              = 30 * 24 * time.Hour
	maxSandboxesInside     = 16 // for an agent that is itself confined
)

// Options bound the sandboxes of one process.
type Options struct {
	Warm   int           // kept ready for each run that uses sandboxes
	Idle   time.Duration // after which the processes of an unused one are ended
	Max    int           // open at one time
	Quotas Quotas

	Bucket          *disks.Bucket // nil keeps them in the state folder
	CheckpointEvery time.Duration
}

// Sandboxes are the disposable sandboxes of one gateway. They are safe for concurrent use.
type Sandboxes struct {
	Options
	state     *statedir.Dir
	gateway   *toolcall.Gateway
	origin    func() admission.Origin // of the gateway's contract
	template  func(name string) *contract.Contract
	workspace string
	service   string // empty if they end with this process
	worker    string
	confined  string // the run in whose sandbox they are served; each recipe of that is a delegation
	pool      pool
	init      spareInit // for the next bare sandbox
	peers     peers
	meter     meter

	life     context.Context // of what it does unasked
	stop     context.CancelFunc
	tending  sync.WaitGroup
	tidying  sync.WaitGroup
	claiming [64]sync.Mutex // by id; held while one is claimed or added
	closing  func() []string

	mu       sync.Mutex // guards the rest; taken before a Sandbox's
	held     map[string]*Sandbox
	seats    map[string]int // the sandboxes that count against Max, by tenant
	seated   int            // their sum
	draining bool           // other gateways come first
	closed   bool
}

func newSandboxes(s *statedir.Dir, g *toolcall.Gateway, origin func() admission.Origin, workspace string, o Options) *Sandboxes {
	o.Idle, o.Max = cmp.Or(o.Idle, DefaultIdle), cmp.Or(o.Max, DefaultMaxSandboxes)
	o.CheckpointEvery = cmp.Or(o.CheckpointEvery, DefaultCheckpointEvery)
	all := &Sandboxes{
		Options: o, state: s, gateway: g, origin: origin, workspace: workspace, worker: g.Gates.Worker(),
		template: func(string) *contract.Contract { return nil }, held: map[string]*Sandbox{}, seats: map[string]int{},
	}
	all.life, all.stop = context.WithCancel(context.Background())
	all.closing = sync.OnceValue(all.closeAll)
	return all
}

// ForService returns sandboxes that end with this process. The caller closes them before the service.
func ForService(v *service.Service, o Options) *Sandboxes {
	all := newSandboxes(v.State, v.Gateway, v.Origin, v.Place.Workspace, o)
	all.template = v.Template
	return all
}

// Private is ForService with all that a program's sandboxes need: quotas, and leases that end by themselves.
func Private(v *service.Service, o Options) *Sandboxes {
	all := ForService(v, o)
	all.tending.Go(all.tend)
	return all
}

// Shared is Private for sandboxes that outlast this process, and that
// every gateway of the same contract can reach. address is where the others find this one.
func Shared(v *service.Service, o Options, address string) (*Sandboxes, error) {
	all := ForService(v, o)
	all.service, all.peers.address = v.Service, address
	if err := all.announce(all.Max); err != nil {
		return nil, err
	}
	all.tending.Go(all.tend)
	return all, nil
}

// Load returns how many sandboxes are open in this process.
func (all *Sandboxes) Load() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.seated
}

func (all *Sandboxes) local() []*Sandbox {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.held))
}

// Drain has other gateways take new sandboxes from now on, if there are any.
func (all *Sandboxes) Drain() {
	all.mu.Lock()
	again := all.draining
	all.draining = true
	all.mu.Unlock()
	if all.service != "" && !again {
		reportError(all.state, "gateway", all.announce(0))
	}
}

// Close ends the processes of every sandbox. Those that outlast this process are saved, and
// left for another to claim. It returns the runs that hold staged changes, and may be called again.
func (all *Sandboxes) Close() (staged []string) { return all.closing() }

func (all *Sandboxes) closeAll() (staged []string) {
	all.Drain()
	all.mu.Lock()
	all.closed = true
	all.mu.Unlock()
	all.stop()
	var closing sync.WaitGroup
	held, turns := all.local(), make(chan struct{}, parkAtOnce)
	deadline := time.Now().Add(parkWithin)
	for _, b := range held {
		closing.Go(func() {
			if all.service == "" {
				reportError(all.state, b.id, b.Close())
			} else {
				reportError(all.state, b.id, b.park(deadline, turns))
			}
			<-b.left
		})
	}
	closing.Wait()
	all.pool.close()
	all.tending.Wait()
	all.tidying.Wait()
	all.init.Close()
	for _, b := range held {
		if r, err := all.state.Store.Run(b.entry().latest()); err == nil && r.State == store.Staged {
			staged = append(staged, r.ID)
		}
	}
	return staged
}

func reportError(s *statedir.Dir, sandbox string, err error) {
	if err != nil && !isMoved(err) {
		s.Notify("sandbox " + sandbox + ": " + err.Error())
	}
}
