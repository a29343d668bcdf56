package server

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/frontend/peer"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/fleet"
)

// takeOverWithin is longer than a gateway's lease in the store.
const takeOverWithin = 15 * time.Second

// hereOrThere calls handle, and passes the request on if that finds it to be another gateway's.
// While that one cannot be reached, the first gateway asks handle again: the other will give its sandboxes up, or lose its lease.
func (x *exchange) hereOrThere(handle func() error) error {
	hops := peer.TakeHops(x.r)
	for began := time.Now(); ; {
		err := handle()
		there, elsewhere := errors.AsType[*fleet.Elsewhere](err)
		if !elsewhere || x.Peers == nil {
			return err
		} else if err = x.forward(there, hops); !errors.Is(err, peer.ErrNotSent) {
			return err
		} else if hops > 0 || time.Since(began) > takeOverWithin || !wait.For(x.r.Context(), 200*time.Millisecond) {
			return gate.Refuse(policy.Unavailable, err.Error()+". The call did not run", "send it again in a moment")
		}
	}
}

func (x *exchange) forward(there *fleet.Elsewhere, hops int) error {
	ctx, cancel := there.WhileAlive(x.r.Context())
	defer cancel()
	r := x.r.WithContext(ctx)
	if !x.unread {
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(x.body)), int64(len(x.body)), nil
	}
	return x.Peers.Forward(x.w, r, there.Address, hops)
}
