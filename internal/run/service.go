package run

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/control"
	"github.com/cordon-run/cordon/internal/gateway"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/secret"
	"github.com/cordon-run/cordon/internal/store"
)

// A Service is a gateway for agents that Cordon does not confine.
type Service struct {
	*gateway.Gateway
	site     *Site
	choice   Choice
	place    Place
	notifier *notifier

	mu      sync.Mutex // held through a reload
	secrets []*secret.Set
	text    string
	port    uint16
	undo    []func()
}

// Serve loads a contract, checks it against its targets, and starts a gateway.
// With granted, it is one that carries on the actions of granted runs.
func (s *Site) Serve(choice Choice, place Place, granted bool) (*Service, error) {
	v, err := s.openService(choice, place, granted, true)
	if err != nil {
		return nil, err
	} else if err := s.Store.MarkServed(); err != nil {
		v.Close()
		return nil, err
	}
	v.Start()
	return v, nil
}

// Survey is Serve for looking at the targets: it checks, pins and carries on nothing.
func (s *Site) Survey(choice Choice, place Place) (*Service, error) {
	return s.openService(choice, place, false, false)
}

func (s *Site) openService(choice Choice, place Place, granted, check bool) (*Service, error) {
	v := &Service{site: s, choice: choice, place: place}
	c, err := v.read()
	if err != nil {
		return nil, err
	} else if len(c.Targets)+len(c.SandboxTools) == 0 && !granted {
		return nil, &InputError{Msg: "the contract has no targets or sandbox_tools", Hint: "name one that has with -c; see docs/tools.md"}
	}
	if v.notifier, err = newNotifier(nil, s.Notify); err != nil {
		return nil, err
	} else if v.Gateway, err = s.newGateway(c, granted); err != nil {
		return nil, err
	}
	v.Asked = func(a store.Action, _ proof.Review) {
		s.Notify(waitingText(a))
		v.notifier.notify(a, waitingText(a))
	}
	if err := v.load(c, check); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (v *Service) read() (*contract.Contract, error) {
	p, err := v.site.Preview(v.choice, v.place)
	return p.Contract, cmp.Or(err, p.Untrusted)
}

func (v *Service) load(c *contract.Contract, check bool) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := refuseOperatorPorts(c, func(port uint16) bool { return port == v.port }); err != nil {
		return err
	}
	own := *c // a gateway needs no secret that only a sandbox would use
	own.Secrets = slices.DeleteFunc(slices.Clone(c.Secrets), func(s contract.Secret) bool { return !c.TargetsUse(s.Name) })
	secrets, err := resolveSecrets(&own, v.site.secretOptions(&own, Place{Workspace: v.site.Home}))
	if err == nil {
		err = checkNoHeldValue(c, secrets)
	}
	if err != nil {
		return err
	}
	v.secrets = append(v.secrets, secrets)
	text := secrets.Conceal(c.Text())
	if err := v.Load(c, text, v.site.connector(c, secrets), check); err != nil {
		return concealError(secrets, asInput(err))
	}
	v.text = text
	return nil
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
	if err := refuseOperatorPorts(c, func(port uint16) bool { return port == v.port }); err != nil {
		return err
	}
	release, err := v.site.Store.Occupy(v.port)
	if err == nil {
		v.undo = append(v.undo, release)
	}
	return err
}

// OpenRun opens the one run of an agent that speaks to this process directly.
// It lasts until Close. The channel is closed if it is revoked.
func (v *Service) OpenRun(actor proof.Actor) (*gateway.Session, <-chan struct{}, error) {
	c, _ := v.Contract()
	s := v.site
	r := store.Run{
		ID: store.NewRunID(), Kind: store.Stdio, Workspace: v.place.Workspace, Started: time.Now(),
		Actor: cmp.Or(actor.Name, "agent:"+userName()), Tenant: cmp.Or(actor.Tenant, store.DefaultTenant), Attrs: actor.Attrs,
		ContractFile: mainFile(c), ContractName: c.Name, ContractDigest: c.Digest(), ContractText: v.text,
	}
	if err := control.CheckActor(proof.Actor{Name: cmp.Or(actor.Name, "agent"), Tenant: r.Tenant, Attrs: r.Attrs}); err != nil {
		return nil, nil, err
	} else if err := s.Store.View(func(tx *store.Tx) error { return control.CheckTenant(tx, r.Tenant) }); err != nil {
		return nil, nil, err
	}
	release, err := s.hold(r.ID)
	if err != nil {
		return nil, nil, err
	}
	log, err := s.Store.CreateRun(r)
	if err != nil {
		release()
		return nil, nil, err
	}
	g, revoked := v.Keeper.Open(gateway.Identity(r), log), make(chan struct{})
	g.OnAsk(v.Asked)
	tell := sync.OnceFunc(func() { close(revoked) })
	g.Obey(func(standing store.Standing) error {
		if standing.Revoked {
			tell()
		}
		return nil
	})
	v.undo = append(v.undo, func() {
		defer release()
		g.Close()
		end := proof.Event{Kind: proof.KindEnd, Detail: map[string]any{"why": "closed"}}
		err := errors.Join(s.withdraw(r.ID), log.Append(end), log.Close(func(r *store.Run) { r.State, r.Ended = store.Finished, time.Now() }))
		if err != nil {
			s.Notify("run " + r.ID + " could not be sealed: " + err.Error())
		}
	})
	return v.Host(r, g), revoked, nil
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

// WatchUnknowns tells the site's Notify of writes whose outcome is unknown, until Close. A service for
// granted runs tells of all in the store, and any other of those under its own contract.
func (v *Service) WatchUnknowns() {
	w := &unknownWatch{
		store: v.Store, tell: v.site.Notify, notifier: v.notifier, since: time.Now(),
		concerns: func(a *store.Action) bool { return v.Granted || a.Service == v.Service },
	}
	w.look()
	stop := w.start()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.undo = append(v.undo, stop, w.look) // a last look, as closing cuts off the writes in flight
}
