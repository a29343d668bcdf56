package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A publisher offers ports of a run's sandbox on the host.
type publisher struct{ run *Run }

// atStart publishes a port that the contract lists.
func (p publisher) atStart(port uint16) error {
	if err := reach.CheckPublishable(p.run.state, port); err != nil {
		return err
	}
	at, err := p.open(port, "")
	if err != nil {
		return fmt.Errorf("network.publish: %w", err)
	} else if at.HostPort != port {
		p.run.state.Notify(fmt.Sprintf("port %d of this machine is taken or reserved, so the run's is at %s", port, at.URL()))
	}
	return nil
}

// inMidRun takes the publishing of one more port through the gate.
func (p publisher) inMidRun(port uint16, by string) (at store.Published, err error) {
	x := p.run
	x.widening.Lock()
	defer x.widening.Unlock()
	wide := *cmp.Or(x.widened, &x.Contract.Network)
	err = operate(x, by, gate.Allow, fmt.Sprint("publish ", port), func() error {
		if x.Parent != "" && !slices.Contains(wide.Publish, port) {
			return &statedir.StateError{Msg: "run " + x.row.ID + " has a part of the authority of run " + x.Parent + ", and so cannot publish more"}
		} else if err := wide.AddPublish(port); err != nil {
			return &statedir.InputError{Msg: err.Error()}
		}
		return cmp.Or(changes.Widening{Publish: port}.WithinCatalog(x.state, x.Class), reach.CheckPublishable(x.state, port))
	}, func(_ context.Context, permit gate.Permit) (_ string, err error) {
		if err := permit.Check(gate.TypeAllow); err != nil {
			return "", err
		}
		if i := slices.IndexFunc(x.published, func(old store.Published) bool { return old.Port == port }); i >= 0 {
			at = x.published[i]
			return "", nil
		}
		if at, err = p.open(port, by); err != nil { // until the port is added, the gate refuses what arrives
			return "", err
		}
		x.widened = &wide
		return "", x.proxy.AllowInbound(permit, port)
	})
	return at, err
}

// open listens on the host, and puts the mapping on record. by is empty for a port of the contract.
func (p publisher) open(port uint16, by string) (at store.Published, err error) {
	x := p.run
	at.Port = port
	at.HostPort, err = x.proxy.Publish(port, x.box.Socket, func(free uint16) bool { return reach.CheckPublishable(x.state, free) == nil })
	if err = errors.Join(err, x.log.Flush()); err != nil {
		return at, err
	}
	all := append(slices.Clip(x.published), at)
	e := proof.Event{Kind: proof.KindPublish, Actor: by, Detail: map[string]any{"run": x.row.ID, "port": int(port), "host_port": int(at.HostPort)}}
	err = x.state.Store.Atomically(func(tx *store.Tx) error {
		return errors.Join(tx.Append(x.row.ID, e), tx.UpdateRun(x.row.ID, func(r *store.Run) { r.Published = all }))
	})
	if err == nil {
		x.published = all
	}
	return at, err
}
