package service

import (
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/store"
)

// A Service is a gateway for agents that Cordon does not confine.
type Service struct {
	*toolcall.Gateway
	State    *statedir.Dir
	choice   admission.Choice
	Place    statedir.Place
	notifier *notify.Notifier
	origin   atomic.Pointer[admission.Origin] // of the contract in force

	templateFiles map[string]string // by name
	templates     atomic.Pointer[map[string]*contract.Contract]

	mu      sync.Mutex // held through a reload
	secrets []*secret.Set
	text    string
	port    uint16
	undo    []func()
}

// Start loads a contract, checks it against its targets, and starts a gateway.
// With granted, it is one that carries on the actions of granted runs.
func Start(s *statedir.Dir, choice admission.Choice, place statedir.Place, granted bool) (*Service, error) {
	v, err := openService(s, choice, place, granted, true)
	if err != nil {
		return nil, admission.NoteRefusal(s, "serve", place.Workspace, map[string]any{"uid": os.Getuid()}, err)
	} else if err := s.Store.MarkServed(); err != nil {
		v.Close()
		return nil, err
	}
	v.Start()
	return v, nil
}

// Survey is Start for looking at the targets: it checks, pins and carries on nothing.
func Survey(s *statedir.Dir, choice admission.Choice, place statedir.Place) (*Service, error) {
	return openService(s, choice, place, false, false)
}

func openService(s *statedir.Dir, choice admission.Choice, place statedir.Place, granted, check bool) (*Service, error) {
	v := &Service{State: s, choice: choice, Place: place}
	p, err := v.read()
	c := p.Contract
	if err != nil {
		return nil, err
	} else if len(c.Targets)+len(c.SandboxTools) == 0 && !granted {
		return nil, &statedir.InputError{Msg: "the contract has no targets or sandbox_tools", Hint: "name one that has with -c; see docs/tools.md"}
	}
	if v.notifier, err = notify.NewNotifier(nil, s.Notify); err != nil {
		return nil, err
	} else if v.Gateway, err = supervisor.NewGateway(s, c, granted); err != nil {
		return nil, err
	}
	v.Asked = func(a store.Action, _ proof.Review) {
		s.Notify(notify.WaitingText(a))
		v.notifier.Notify(a, notify.WaitingText(a))
	}
	if err := v.load(p, check); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (v *Service) read() (admission.Preview, error) {
	p, err := admission.PreviewContract(v.State, v.choice, v.Place)
	return p, cmp.Or(err, p.Untrusted)
}

// Origin says which catalog and class gave the contract in force.
func (v *Service) Origin() admission.Origin { return *v.origin.Load() }

func (v *Service) load(p admission.Preview, check bool) error {
	c := p.Contract
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := reach.RefuseOperatorPorts(c, func(port uint16) bool { return port == v.port }); err != nil {
		return err
	}
	own := *c // a gateway needs no secret that only a sandbox would use
	own.Secrets = slices.DeleteFunc(slices.Clone(c.Secrets), func(s contract.Secret) bool { return !c.TargetsUse(s.Name) })
	secrets, err := runsecrets.Resolve(&own, reach.SecretOptions(v.State, &own, statedir.Place{Workspace: v.State.Home}))
	if err == nil {
		err = runsecrets.CheckNoHeldValue(c, secrets)
	}
	if err != nil {
		return err
	}
	v.secrets = append(v.secrets, secrets)
	text := secrets.Conceal(c.Text())
	if err := v.LoadUnder(mandateOf(p.Watch(v.State)), c, text, supervisor.Connector(v.State, c, secrets), check); err != nil {
		return runsecrets.ConcealError(secrets, supervisor.AsInput(err))
	}
	v.text = text
	v.origin.Store(new(p.Origin()))
	if check {
		v.announce(p)
	}
	return nil
}

// announce lets a catalog's plan know what this process serves.
func (v *Service) announce(p admission.Preview) {
	g := store.Gateway{Worker: v.Gates.Worker(), PID: os.Getpid(), Service: v.Service, Class: p.Class}
	if p.Catalog != nil {
		g.ClassDigest = p.Catalog.ClassDigest(p.Class)
	}
	if err := v.Store.NoteGateway(g); err != nil {
		v.State.Notify("cordon catalog plan will not know of this gateway: " + err.Error())
	}
}

// Guard keeps every sandbox on this host from a port on which operators are served.
func (v *Service) Guard(listen net.Addr) error {
	tcp, ok := listen.(*net.TCPAddr)
	if !ok {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.port = tcp.AddrPort().Port()
	c, _ := v.Contract()
	if err := reach.RefuseOperatorPorts(c, func(port uint16) bool { return port == v.port }); err != nil {
		return err
	}
	release, err := v.State.Store.Peers.Occupy(v.port)
	if err == nil {
		v.undo = append(v.undo, release)
	}
	return err
}

// OpenRun opens the one run of an agent that speaks to this process directly.
// It lasts until Close. The channel is closed if it is revoked.
func (v *Service) OpenRun(actor proof.Actor) (*toolcall.Session, <-chan struct{}, error) {
	c, _ := v.Contract()
	s := v.State
	r := store.Run{
		ID: store.NewRunID(), Kind: store.Stdio, Workspace: v.Place.Workspace, Started: time.Now(),
		Actor: cmp.Or(actor.Name, "agent:"+statedir.UserName()), Tenant: cmp.Or(actor.Tenant, store.DefaultTenant), Attrs: actor.Attrs,
		ContractFile: statedir.MainFile(c), ContractName: c.Name, ContractDigest: c.Digest(), ContractText: v.text,
	}
	if err := operator.CheckActor(proof.Actor{Name: cmp.Or(actor.Name, "agent"), Tenant: r.Tenant, Attrs: r.Attrs}); err != nil {
		return nil, nil, err
	} else if err := s.Store.View(func(tx *store.Tx) error { return operator.CheckTenant(tx, r.Tenant) }); err != nil {
		return nil, nil, err
	}
	release, err := s.HoldName(r.ID)
	if err != nil {
		return nil, nil, err
	}
	log, err := s.Store.CreateRun(r)
	if err != nil {
		release()
		return nil, nil, err
	}
	g, revoked := v.Gates.Open(toolcall.Identity(r), log), make(chan struct{})
	g.OnAsk(v.Asked)
	tell := sync.OnceFunc(func() { close(revoked) })
	g.Obey(func(standing store.AuthorityState) error {
		if standing.Revoked {
			tell()
		}
		return nil
	})
	v.undo = append(v.undo, func() {
		defer release()
		g.Close()
		end := proof.Event{Kind: proof.KindEnd, Detail: map[string]any{"why": "closed"}}
		err := errors.Join(s.Withdraw(r.ID), log.Append(end), log.Close(func(r *store.Run) { r.State, r.Ended = store.Finished, time.Now() }))
		if err != nil {
			s.Notify("run " + r.ID + " could not be sealed: " + err.Error())
		}
	})
	session := v.Host(r, g)
	return session, revoked, session.NoteContract()
}

// Close waits for the calls in flight, stops the targets and seals what it opened.
func (v *Service) Close() {
	v.Gateway.Close()
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, undo := range v.undo {
		undo()
	}
	for _, secrets := range v.secrets {
		secrets.Close()
	}
	v.undo, v.secrets = nil, nil
}

// WatchUnknowns tells State.Notify of writes whose outcome is unknown, until Close. A service for
// granted runs tells of all in the store, and any other of those under its own contract.
func (v *Service) WatchUnknowns() {
	w := &notify.UnknownWatch{
		Store: v.Store, Tell: v.State.Notify, Notifier: v.notifier, Since: time.Now(),
		Concerns: func(a *store.Action) bool { return v.Granted || a.Service == v.Service },
	}
	w.Look()
	stop := w.Start()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.undo = append(v.undo, stop, w.Look) // a last look, as closing cuts off the writes in flight
}
